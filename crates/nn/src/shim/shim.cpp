// The parts of libtorch that tch does not bind. mod.rs beside this file says what each is for.

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/Allocator.h>
#include <c10/core/AutogradState.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "guarded.h"

using at::Tensor;
using torch::autograd::variable_list;

extern "C" {
// Both take the closure over. Absent gradients are null, and the first says whether it succeeded.
bool milbench_run_backward(void* closure, Tensor* const* incoming, size_t count, Tensor** outgoing);
void milbench_drop_backward(void* closure);
bool milbench_receive(void* receiver, size_t parameter, Tensor* gradient);
}

namespace {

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
    TORCH_CHECK(succeeded, "a backward pass panicked");
    variable_list results;
    results.reserve(outgoing.size());
    for (Tensor* gradient : outgoing) {
      results.push_back(gradient ? std::move(*gradient) : Tensor());
      delete gradient;
    }
    return results;
  }
};

thread_local void* receiver;

// In place of AccumulateGrad. With the highest sequence number it runs as soon as its gradient is complete.
struct Sink : torch::autograd::Node {
  size_t parameter;

  explicit Sink(size_t parameter) : Node(UINT64_MAX), parameter(parameter) {}

  variable_list apply(variable_list&& gradients) override {
    TORCH_CHECK(receiver, "parameters get their gradients through shim::backward");
    TORCH_CHECK(!gradients[0].defined() || milbench_receive(receiver, parameter, new Tensor(std::move(gradients[0]))),
                "a backward pass panicked");
    return {};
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

struct Layout {
  void* data;
  size_t axes, sizes[3], steps[3];
};

bool milbench_layout(const Tensor* tensor, Layout* layout) {
  if (!tensor->is_cpu() || tensor->scalar_type() != at::kFloat || tensor->dim() > 3) return false;
  *layout = {tensor->mutable_data_ptr(), size_t(tensor->dim()), {1, 1, 1}, {1, 1, 1}};
  std::copy_backward(tensor->sizes().begin(), tensor->sizes().end(), std::end(layout->sizes));
  std::copy_backward(tensor->strides().begin(), tensor->strides().end(), std::end(layout->steps));
  return true;
}

const char* milbench_blank(const int64_t* sizes, size_t axes, Tensor** tensor) {
  return guarded([&] { *tensor = new Tensor(at::detail::empty_cpu({sizes, axes}, at::kFloat)); });
}

bool milbench_wants_gradient(const Tensor* tensor) { return c10::GradMode::is_enabled() && tensor->requires_grad(); }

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

std::shared_ptr<Sink>* milbench_attach_sink(const Tensor* tensor, size_t parameter) {
  auto sink = new std::shared_ptr<Sink>(std::make_shared<Sink>(parameter));
  (*sink)->add_input_metadata(*tensor);
  torch::autograd::impl::set_grad_accumulator(*tensor, *sink);
  return sink;
}

void milbench_drop_sink(std::shared_ptr<Sink>* sink) { delete sink; }

const char* milbench_backward(const Tensor* loss, void* to) {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  receiver = to;
  const char* thrown = guarded([&] { loss->backward(); });
  receiver = nullptr;
  return thrown;
}

void milbench_turn_cudnn_off() {
  at::globalContext().setUserEnabledCuDNN(false);
  at::globalContext().setSDPUseCuDNN(false);
}

void milbench_keep_cudnn_exact() { at::globalContext().setAllowTF32CuDNN(false); }

const char* milbench_take_stream(int gpu) {
  return guarded([&] {
    c10::Device device(c10::kCUDA, gpu);
    c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    cuda.setDevice(device);
    cuda.exchangeStream(cuda.getStreamFromGlobalPool(device, false));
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
