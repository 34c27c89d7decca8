//! The cores and the memory that this command may use: the least of what the machine, its cgroups and Slurm allow.

use std::{fs, num::NonZero, path::Path};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub cores: usize,
    /// Bytes that are free, or that only cache files.
    pub memory: u64,
}

impl Limits {
    pub fn find() -> Self {
        // This already honours a cgroup's quota and the process's affinity.
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self::under(Path::new("/"), cores, |name| std::env::var(name).ok())
    }

    /// Not every cluster enforces what Slurm has granted, so its variables count too.
    fn under(root: &Path, cores: usize, variable: impl Fn(&str) -> Option<String>) -> Self {
        // To Slurm, 0 means all.
        let slurm = |name: &str| variable(name)?.parse::<u64>().ok().filter(|&granted| granted > 0);
        let granted_cores = slurm("SLURM_CPUS_PER_TASK").or_else(|| slurm("SLURM_CPUS_ON_NODE"));
        let granted_mib =
            slurm("SLURM_MEM_PER_NODE").or_else(|| slurm("SLURM_MEM_PER_CPU")?.checked_mul(granted_cores?));
        let available = entry(&root.join("proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
        let memory = [available, granted_mib.map(|mib| mib << 20), cgroup_room(root)].into_iter().flatten().min();
        Self {
            cores: granted_cores.map_or(cores, |granted| cores.min(granted as usize)),
            memory: memory.unwrap_or(u64::MAX),
        }
    }
}

/// The number after `key` in a file of such lines.
fn entry(path: &Path, key: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.split_whitespace().skip_while(|&word| word != key).nth(1)?.parse().ok()
}

/// What is left under the tightest limit of the process's cgroup and those above it.
fn cgroup_room(root: &Path) -> Option<u64> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let rooms = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, limits, used): (_, &[_], _) = match controllers {
            "" => ("sys/fs/cgroup", &["memory.max", "memory.high"], "anon"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"], "total_rss")
            }
            _ => return None,
        };
        let room = |group: &Path| {
            let folder = root.join(mount).join(group);
            let limit = |file| fs::read_to_string(folder.join(file)).ok()?.trim().parse::<u64>().ok();
            Some(
                limits
                    .iter()
                    .filter_map(limit)
                    .min()?
                    .saturating_sub(entry(&folder.join("memory.stat"), used).unwrap_or(0)),
            )
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room).min()
    });
    rooms.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// On a machine of 64 cores with 100 GiB available.
    fn limits(files: &[(&str, &str)], variables: &[(&str, &str)]) -> (usize, u64) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemFree: 5 kB\nMemAvailable:   104857600 kB\n")].iter().chain(files) {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        let Limits { cores, memory } = Limits::under(root.path(), 64, variable);
        (cores, memory)
    }

    #[test]
    fn the_tightest_cgroup_above_the_process_counts_less_what_it_cannot_give_up() {
        let second_version = [
            ("proc/self/cgroup", "0::/slurm/job_7/step_0\n"),
            ("sys/fs/cgroup/slurm/job_7/step_0/memory.max", "max\n"),
            ("sys/fs/cgroup/slurm/job_7/memory.max", "8589934592\n"),
            ("sys/fs/cgroup/slurm/job_7/memory.stat", "anon 1073741824\nfile 5000000000\n"),
            ("sys/fs/cgroup/slurm/memory.max", "68719476736\n"),
        ];
        assert_eq!(limits(&second_version, &[]), (64, 7 * GIB));
        // A container sees its own group at the top, under a name that is not there.
        let first_version = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4294967296\n"),
        ];
        assert_eq!(limits(&first_version, &[]), (64, 4 * GIB));
        assert_eq!(limits(&[], &[]), (64, 100 * GIB));
    }

    #[test]
    fn slurm_grants_count_where_nothing_enforces_them() {
        assert_eq!(limits(&[], &[("SLURM_CPUS_ON_NODE", "4"), ("SLURM_MEM_PER_CPU", "2048")]), (4, 8 * GIB));
        let per_task = [("SLURM_CPUS_ON_NODE", "16"), ("SLURM_CPUS_PER_TASK", "8"), ("SLURM_MEM_PER_NODE", "3072")];
        assert_eq!(limits(&[], &per_task), (8, 3 * GIB));
        assert_eq!(limits(&[], &[("SLURM_CPUS_ON_NODE", "128"), ("SLURM_MEM_PER_NODE", "0")]), (64, 100 * GIB));
    }
}
