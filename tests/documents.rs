//! `table.tex` through pdflatex, and `report.html` in headless Chromium.

mod common;

use std::process::Command;

use common::*;

const NAMES: [&str; 5] = ["a_b & 5%", "<b>", r"[1] \input{x} ~^#$", "*é α", "</td><script>document.title=7</script>"];

fn project() -> Project {
    let project = Project::with_cohort();
    project.write("labels.csv", project.read("labels.csv").replace("tumor", "<i>_&%").replace(",3\n", ",}<u>\n"));
    let methods = Vec::from_iter(
        NAMES.iter().zip(1..).map(|(name, lr)| format!("{{name: '{name}', model: mean, train: {{lr: 0.0{lr}}}}}")),
    );
    project.write("a.yaml", "{name: 'a_&%', features: feats, labels: labels.csv, exclude: [s0]}");
    project.write("b.yaml", "{features: feats, labels: labels.csv}");
    let top =
        "note: '100% <img src=x>'\ndatasets: [a.yaml, b.yaml]\ntrain: {epochs: 2}\ntable: {by: [site], rules: ['<b>']}";
    project.write("mine.yaml", format!("{top}\nmethods: [{}]", methods.join(", ")));
    project.expect(0, "mine.yaml");
    project
}

fn tool(project: &Project, program: &str, args: &[&str]) -> String {
    let output = Command::new(program).args(args).current_dir(project.path("")).output();
    let output = output.unwrap_or_else(|error| panic!("{program} is needed; .ci/run names its package: {error}"));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{program}: {text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

#[test]
fn the_table_compiles_alone_and_inside_a_document() {
    let project = project();
    for folder in ["a_&%", "a_&%+b"] {
        let table = project.read(&format!("results/mine/{folder}/table.tex"));
        assert!(table.contains(r"\textbf{") && table.contains(r"\midrule\midrule"));
        project.write("table.tex", table);
        for (name, packages) in [("plain", "booktabs"), ("paper", "booktabs,graphicx")] {
            let body = r"\begin{document}\input{table}\input{table}The end.\end{document}";
            project.write(&format!("{name}.tex"), format!(r"\documentclass{{article}}\usepackage{{{packages}}}{body}"));
        }
        for name in ["table", "plain", "paper"] {
            let log =
                tool(&project, "pdflatex", &["-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", name]);
            assert!(name == "plain" || !log.contains("Overfull"), "{log}");
            let text = tool(&project, "pdftotext", &["-layout", &format!("{name}.pdf"), "-"]);
            // The default font draws an underscore as a rule.
            for said in [
                "b & 5%",
                "<b>",
                r"[1] \input{x}",
                "100% <img src=x>",
                "4 folds",
                "1 seed",
                "Left out by",
                "same sites",
            ] {
                assert!(
                    name == "plain" || text.split_whitespace().collect::<Vec<_>>().join(" ").contains(said),
                    "no `{said}` in {text}"
                );
            }
            assert_eq!(text.contains("The end."), name != "table");
        }
    }
}

/// Appended to a page, it replaces that by what the browser made of it.
const PROBE: &str = "<script>onload = () => { const all = tag => [...document.querySelectorAll(tag)];
    document.body.textContent = 'FOUND' + new TextEncoder().encode(JSON.stringify({
        requests: performance.getEntriesByType('resource').map(entry => entry.name),
        drawn: all('img').map(image => image.naturalWidth > 0),
        injected: all('b, i, u, script').length - 1,
        cells: all('td:first-child').map(cell => cell.textContent),
        text: document.body.innerText })) + 'FOUND' }</script>";

fn browse(project: &Project, page: &str) -> serde_json::Value {
    project.write("page.html", format!("{page}{PROBE}"));
    let (profile, address) = (
        format!("--user-data-dir={}", project.path("profile").display()),
        format!("file://{}", project.path("page.html").display()),
    );
    let flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync --dump-dom";
    let mut args =
        Vec::from_iter(flags.split(' ').chain(["--host-resolver-rules=MAP * ~NOTFOUND", &profile, &address]));
    // SAFETY: the call has no arguments and cannot fail.
    args.extend((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
    let dom = tool(project, "chromium", &args);
    let bytes = Vec::from_iter(dom.split("FOUND").nth(1).unwrap().split(',').map(|byte| byte.parse::<u8>().unwrap()));
    serde_json::from_slice(&bytes).unwrap()
}

#[test]
fn the_report_opens_offline_and_users_text_stays_text() {
    let project = project();
    // Without its policy, which would block the probe and hide any request.
    let page = project.read("results/mine/a_&%/report.html").replace("Content-Security-Policy", "none");
    let found = browse(&project, &page);
    assert_eq!(found["requests"], serde_json::json!([]));
    assert_eq!(found["drawn"], serde_json::json!([true, true, true, true]));
    assert_eq!(found["injected"], 0);
    assert!(found["cells"].as_array().unwrap()[..5] == NAMES);
    for said in [
        "100% <img src=x>",
        "}<u> (8 slides)",
        "Left out by `exclude`: 1 slide: s0",
        "for 2 epochs with Adam (learning rate 2e-2",
    ] {
        assert!(found["text"].as_str().unwrap().contains(said), "no `{said}` in {}", found["text"]);
    }
    let control = browse(&project, &format!("{page}<img src='http://milbench.invalid/x.png'>"));
    assert_eq!(control["requests"].as_array().unwrap().len(), 1);
}
