//! A TorchScript module. Each call runs the file's code.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
};

use anyhow::Result;
use tch::{Device, Tensor};
use torch_sys::C_tensor;

use super::{Thrown, caught};

unsafe extern "C" {
    fn milbench_script_load(bytes: *const u8, count: usize, gpu: c_int, module: &mut *mut c_void) -> Thrown;
    fn milbench_script_drop(module: *mut c_void);
    fn milbench_script_has(module: *const c_void, method: *const c_char) -> bool;
    fn milbench_script_has_fixed_dropout(module: *const c_void, found: &mut bool) -> Thrown;
    fn milbench_script_state(module: *const c_void, list: *mut c_void);
    fn milbench_script_call(
        module: *mut c_void,
        method: *const c_char,
        training: bool,
        input: *const C_tensor,
        outputs: *mut *mut C_tensor,
    ) -> Thrown;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn milbench_list_tensor(list: *mut c_void, name: *const c_char, tensor: *mut C_tensor) {
    // SAFETY: `Script::state` passes its list, and the shim hands over a name and a new tensor.
    unsafe {
        (*list.cast::<Vec<(String, Tensor)>>())
            .push((CStr::from_ptr(name).to_string_lossy().into(), Tensor::from_ptr(tensor)))
    }
}

pub struct Script(*mut c_void);

// SAFETY: a module belongs to no thread.
unsafe impl Send for Script {}

impl Script {
    pub fn load(file: &[u8], device: Device) -> Result<Self> {
        let (mut module, gpu) = (ptr::null_mut(), if let Device::Cuda(gpu) = device { gpu as c_int } else { -1 });
        // SAFETY: the bytes are that many, and the shim hands over a module unless it throws.
        let loaded = caught(unsafe { milbench_script_load(file.as_ptr(), file.len(), gpu, &mut module) });
        loaded.map(|()| Self(module)).map_err(|_| anyhow::anyhow!("it is no TorchScript file"))
    }

    pub fn has(&self, method: &CStr) -> bool {
        // SAFETY: the module is live.
        unsafe { milbench_script_has(self.0, method.as_ptr()) }
    }

    /// Whether `forward` has a dropout that does not follow the module's mode, as in a trace.
    pub fn has_fixed_dropout(&self) -> Result<bool> {
        let mut found = false;
        // SAFETY: the module is live.
        caught(unsafe { milbench_script_has_fixed_dropout(self.0, &mut found) }).map(|()| found)
    }

    /// Its floating-point parameters and buffers, each once. They are the module's own tensors.
    pub fn state(&self) -> Vec<(String, Tensor)> {
        let mut list = Vec::<(String, Tensor)>::new();
        // SAFETY: the module is live, and the list outlives the call.
        unsafe { milbench_script_state(self.0, (&raw mut list).cast()) };
        list
    }

    /// The tensor that it returns, or those among the first two of a tuple.
    pub fn call(&self, method: &CStr, training: bool, input: Option<&Tensor>) -> Result<[Option<Tensor>; 2]> {
        let mut outputs = [ptr::null_mut(); 2];
        // SAFETY: the module and any input are live, and each output is null or a new tensor.
        unsafe {
            caught(milbench_script_call(
                self.0,
                method.as_ptr(),
                training,
                input.map_or(ptr::null(), Tensor::as_ptr),
                outputs.as_mut_ptr(),
            ))?;
            Ok(outputs.map(|output| (!output.is_null()).then(|| Tensor::from_ptr(output))))
        }
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        // SAFETY: nothing else has the module.
        unsafe { milbench_script_drop(self.0) }
    }
}
