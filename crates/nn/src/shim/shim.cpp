// The parts of libtorch that tch does not bind. mod.rs beside this file says what each is for.

#include <ATen/DeviceAccelerator.h>
#include <c10/core/Allocator.h>
#include <c10/core/AutogradState.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

using at::Tensor;
using torch::autograd::variable_list;

extern "C" {
// Both take the closure over. Absent gradients are null, and the first says whether it succeeded.
bool milbench_run_backward(void* closure, Tensor* const* incoming, size_t count, Tensor** outgoing);
void milbench_drop_backward(void* closure);
}

namespace {

// Null, or the message of what `work` threw.
template <typename Work>
const char* guarded(Work work) {
  thread_local std::string message;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

struct RustBackward : torch::autograd::Node {
  void* closure;

  explicit RustBackward(void* closure) : closure(closure) {}

  ~RustBackward() override {
    if (closure) milbench_drop_backward(closure);
  }

  variable_list apply(variable_list&& gradients) override {
    TORCH_CHECK(closure, "a graph can be differentiated only once");
    std::vector<Tensor*> incoming, outgoing(num_outputs(), nullptr);
    for (Tensor& gradient : gradients) {
      incoming.push_back(gradient.defined() ? new Tensor(std::move(gradient)) : nullptr);
    }
    bool succeeded = milbench_run_backward(std::exchange(closure, nullptr), incoming.data(), incoming.size(), outgoing.data());
    TORCH_CHECK(succeeded, "a backward pass failed, most likely for lack of memory");
    variable_list results;
    results.reserve(outgoing.size());
    for (Tensor* gradient : outgoing) {
      results.push_back(gradient ? std::move(*gradient) : Tensor());
      delete gradient;
    }
    return results;
  }
};

struct MemoryMeter : c10::MemoryReportingInfoBase {
  int64_t held = 0, peak = 0;

  void reportMemoryUsage(void*, int64_t change, size_t, size_t, c10::Device) override {
    peak = std::max(peak, held += change);
  }

  bool memoryProfilingEnabled() const override { return true; }
};

thread_local std::shared_ptr<MemoryMeter> meter;

}  // namespace

extern "C" {

bool milbench_grad_is_enabled() { return c10::GradMode::is_enabled(); }

const char* milbench_record(const Tensor* const* outputs, size_t output_count, const Tensor* const* inputs,
                            size_t input_count, void* closure) {
  return guarded([&] {
    auto node = std::shared_ptr<RustBackward>(new RustBackward(closure), torch::autograd::deleteNode);
    node->next_edges().reserve(input_count);
    for (const Tensor* input : c10::ArrayRef(inputs, input_count)) {
      node->add_next_edge(input ? torch::autograd::impl::gradient_edge(*input) : torch::autograd::Edge());
    }
    for (const Tensor* output : c10::ArrayRef(outputs, output_count)) {
      torch::autograd::set_history(*output, node);
    }
  });
}

const char* milbench_take_stream(int gpu) {
  return guarded([&] {
    c10::Device device(c10::kCUDA, gpu);
    c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    cuda.setDevice(device);
    cuda.exchangeStream(cuda.getStreamFromGlobalPool(device, false));
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  });
}

const char* milbench_wait_for_stream(int gpu) {
  return guarded([&] { at::accelerator::getCurrentStream(gpu).synchronize(); });
}

const char* milbench_free_gpu_bytes(int gpu, size_t* bytes) {
  return guarded([&] { *bytes = at::accelerator::getMemoryInfo(gpu).first; });
}

void milbench_start_meter() {
  meter = std::make_shared<MemoryMeter>();
  c10::ThreadLocalDebugInfo::_push(c10::DebugInfoKind::PROFILER_STATE, meter);
}

int64_t milbench_stop_meter() {
  c10::ThreadLocalDebugInfo::_pop(c10::DebugInfoKind::PROFILER_STATE);
  return std::exchange(meter, nullptr)->peak;
}
}
