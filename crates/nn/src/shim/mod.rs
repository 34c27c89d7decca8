//! The parts of libtorch that tch does not bind: custom gradients, CUDA streams, memory figures and scripts' buffers.

mod script;

use std::{
    any::Any,
    cell::Cell,
    ffi::{CStr, c_char, c_int, c_void},
    mem::{ManuallyDrop, MaybeUninit},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    ptr, slice,
};

pub use script::Script;
use tch::Tensor;
use torch_sys::C_tensor;

/// Null, or the message of an exception.
type Thrown = *const c_char;

unsafe extern "C" {
    fn milbench_layout(tensor: *const C_tensor, layout: *mut Layout) -> bool;
    fn milbench_blank(sizes: *const usize, axes: usize, tensor: &mut *mut C_tensor) -> Thrown;
    fn milbench_wants_gradient(tensor: *const C_tensor) -> bool;
    fn milbench_record(
        outputs: *const *const C_tensor,
        output_count: usize,
        inputs: *const *const C_tensor,
        input_count: usize,
        closure: *mut c_void,
    ) -> Thrown;
    fn milbench_attach_sink(tensor: *const C_tensor, parameter: usize) -> *mut c_void;
    fn milbench_drop_sink(sink: *mut c_void);
    fn milbench_backward(loss: *const C_tensor, receiver: *mut c_void) -> Thrown;
    safe fn milbench_turn_cudnn_off();
    safe fn milbench_keep_cudnn_exact();
    safe fn milbench_take_stream(gpu: c_int) -> Thrown;
    safe fn milbench_wait_for_stream(gpu: c_int) -> Thrown;
    safe fn milbench_free_gpu_bytes(gpu: c_int, bytes: &mut usize) -> Thrown;
    safe fn milbench_start_meter();
    safe fn milbench_stop_meter() -> i64;
}

/// Panics as tch does.
fn check(thrown: Thrown) {
    if !thrown.is_null() {
        // SAFETY: the shim keeps the message until this thread calls it again.
        panic!("{:?}", tch::TchError::Torch(unsafe { CStr::from_ptr(thrown) }.to_string_lossy().into()));
    }
}

/// The last line of the message, which leaves out a script's traceback and libtorch's own.
fn caught(thrown: Thrown) -> anyhow::Result<()> {
    // SAFETY: as in `check`.
    let Some(text) = (!thrown.is_null()).then(|| unsafe { CStr::from_ptr(thrown) }.to_string_lossy()) else {
        return Ok(());
    };
    let own = text.split("\nException raised from").next().unwrap_or_default();
    anyhow::bail!("{}", own.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default())
}

/// Where a tensor's values lie. Axes that it lacks come first, with a size and a step of 1.
#[repr(C)]
pub struct Layout {
    pub data: *mut f32,
    pub axes: usize,
    pub sizes: [usize; 3],
    pub steps: [usize; 3],
}

/// For a float32 tensor of up to three axes on the CPU. Through tch this takes six calls, which a small bag feels.
pub fn layout(tensor: &Tensor) -> Option<Layout> {
    let mut layout = MaybeUninit::uninit();
    // SAFETY: the tensor is live, and the shim fills the layout in if it says so.
    unsafe { milbench_layout(tensor.as_ptr(), layout.as_mut_ptr()).then(|| layout.assume_init()) }
}

/// A float32 tensor on the CPU, whose values a kernel is about to write.
pub fn blank(shape: &[usize]) -> Tensor {
    let mut tensor = ptr::null_mut();
    // SAFETY: the shape is that long, and the shim hands over a tensor unless it throws.
    unsafe {
        check(milbench_blank(shape.as_ptr(), shape.len(), &mut tensor));
        Tensor::from_ptr(tensor)
    }
}

pub type Gradients = Vec<Option<Tensor>>;
type Backward = Box<dyn FnOnce(Gradients) -> Gradients>;

pub fn wants_gradient(tensor: &Tensor) -> bool {
    // SAFETY: the tensor is live.
    unsafe { milbench_wants_gradient(tensor.as_ptr()) }
}

/// Makes fresh `outputs` a function of `inputs`. `backward` gets the outputs' gradients, at least one of which is
/// there, and gives the inputs'. It must not hold an output, which would keep itself alive.
pub fn record(outputs: &[Tensor], inputs: &[Option<&Tensor>], backward: impl FnOnce(Gradients) -> Gradients + 'static) {
    if !inputs.iter().flatten().any(|input| wants_gradient(input)) {
        return;
    }
    let outputs: Vec<_> = outputs.iter().map(Tensor::as_ptr).collect();
    let inputs: Vec<_> = inputs.iter().map(|input| input.map_or(ptr::null(), Tensor::as_ptr)).collect();
    let count = inputs.len();
    let backward: Backward = Box::new(move |incoming| {
        let outgoing = incoming.iter().any(Option::is_some).then(|| backward(incoming));
        outgoing.inspect(|outgoing| assert_eq!(outgoing.len(), count)).unwrap_or_default()
    });
    let closure = Box::into_raw(Box::new(backward)).cast();
    // SAFETY: the pointers are those of live tensors, and the closure is handed over.
    check(unsafe { milbench_record(outputs.as_ptr(), outputs.len(), inputs.as_ptr(), count, closure) });
}

/// [`record`] for one output.
pub fn differentiable<G: Into<Gradients>>(
    output: Tensor,
    inputs: &[Option<&Tensor>],
    backward: impl FnOnce(Tensor) -> G + 'static,
) -> Tensor {
    record(slice::from_ref(&output), inputs, |mut incoming| backward(incoming.remove(0).expect("is there")).into());
    output
}

thread_local!(static PANIC: Cell<Option<Box<dyn Any + Send>>> = const { Cell::new(None) });

/// Whether `work` succeeded. A panic cannot pass through libtorch, so it is held until [`backward`] has returned.
fn holding_panic(work: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| PANIC.set(Some(panic))).is_ok()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn milbench_run_backward(
    closure: *mut Backward,
    incoming: *const *mut C_tensor,
    count: usize,
    outgoing: *mut *mut C_tensor,
) -> bool {
    // SAFETY: the shim hands over the closure from `record` and `count` tensors, with room for each input's gradient.
    holding_panic(|| unsafe {
        let incoming = slice::from_raw_parts(incoming, count).iter();
        let incoming = incoming.map(|&tensor| (!tensor.is_null()).then(|| Tensor::from_ptr(tensor)));
        for (index, gradient) in Box::from_raw(closure)(incoming.collect()).into_iter().enumerate() {
            *outgoing.add(index) = gradient.map_or(ptr::null_mut(), |tensor| ManuallyDrop::new(tensor).as_mut_ptr());
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn milbench_drop_backward(closure: *mut Backward) {
    // SAFETY: the shim hands over the closure from `record`.
    drop(unsafe { Box::from_raw(closure) });
}

/// While it lasts, a parameter's gradient goes to the caller of [`backward`], under this number.
pub struct Sink(*mut c_void);

impl Sink {
    pub fn attach(tensor: &Tensor, parameter: usize) -> Self {
        assert!(tensor.requires_grad());
        // SAFETY: the tensor is live, and takes part in autograd.
        Self(unsafe { milbench_attach_sink(tensor.as_ptr(), parameter) })
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        // SAFETY: the pointer is from `attach`, and this is its only owner.
        unsafe { milbench_drop_sink(self.0) };
    }
}

type Receiver<'a> = &'a mut dyn FnMut(usize, Tensor);

/// Hands over each parameter's gradient as soon as it is complete. The pass stays on this thread, where libtorch
/// would send those of all a GPU's runs through one of its own.
pub fn backward(loss: &Tensor, mut receiver: Receiver) {
    // SAFETY: the tensor is live, and the shim uses the receiver only during the call.
    let thrown = unsafe { milbench_backward(loss.as_ptr(), (&raw mut receiver).cast()) };
    if let Some(panic) = PANIC.take() {
        resume_unwind(panic);
    }
    check(thrown);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn milbench_receive(receiver: *mut Receiver, parameter: usize, gradient: *mut C_tensor) -> bool {
    // SAFETY: the shim passes the receiver from `backward`, and hands the tensor over.
    holding_panic(|| unsafe { (*receiver)(parameter, Tensor::from_ptr(gradient)) })
}

/// For convolutions and for attention, which has a switch of its own.
pub fn turn_cudnn_off() {
    milbench_turn_cudnn_off();
}

/// By default it rounds convolutions to TF32.
pub fn keep_cudnn_exact() {
    milbench_keep_cudnn_exact();
}

/// Gives this thread a stream, from a pool of 32, so that its kernels run beside those of other threads.
pub fn take_stream(gpu: usize) {
    check(milbench_take_stream(gpu as c_int));
}

/// Waits for this thread's queued work alone.
pub fn wait_for_stream(gpu: usize) {
    check(milbench_wait_for_stream(gpu as c_int));
}

pub fn free_gpu_bytes(gpu: usize) -> u64 {
    let mut bytes = 0;
    check(milbench_free_gpu_bytes(gpu as c_int, &mut bytes));
    bytes as u64
}

/// The most memory that the tensors made by `work` hold at once.
pub fn peak_bytes(work: impl FnOnce()) -> u64 {
    milbench_start_meter();
    let outcome = catch_unwind(AssertUnwindSafe(work));
    let peak = milbench_stop_meter();
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
    peak as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "the real cause")]
    fn a_panic_in_a_backward_pass_keeps_its_message() {
        let input = Tensor::from(1f32).set_requires_grad(true);
        let loss = differentiable(Tensor::from(2f32), &[Some(&input)], |_| -> Gradients { panic!("the real cause") });
        backward(&loss, &mut |_, _| {});
    }
}
