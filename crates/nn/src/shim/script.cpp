// TorchScript modules with their buffers, which tch does not list. script.rs beside this file says what each is for.

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_iterator.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "guarded.h"

using at::Tensor;
using torch::jit::Module;

namespace {

// A frozen module has no such flag.
void set_mode(Module& module, bool training) {
  for (Module part : module.modules()) {
    if (part.hasattr("training")) part.setattr("training", training);
  }
}

}  // namespace

extern "C" {

void milbench_list_tensor(void* list, const char* name, Tensor* tensor);

const char* milbench_script_load(const char* bytes, size_t count, int gpu, Module** module) {
  return guarded([&] {
    std::istringstream file(std::string(bytes, count));
    *module = new Module(torch::jit::load(file, gpu < 0 ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, gpu)));
    set_mode(**module, false);
  });
}

void milbench_script_drop(Module* module) { delete module; }

bool milbench_script_has(const Module* module, const char* method) { return module->find_method(method).has_value(); }

const char* milbench_script_has_fixed_dropout(const Module* module, bool* found) {
  return guarded([&] {
    auto graph = module->get_method("forward").graph()->copy();
    torch::jit::Inline(*graph);
    torch::jit::DepthFirstGraphNodeIterator nodes(graph);
    while (auto* node = nodes.next()) {
      if (node->kind() != c10::aten::dropout && node->kind() != c10::aten::dropout_) continue;
      auto rate = torch::jit::toIValue(node->input(1));
      *found |= rate && rate->toDouble() > 0 && torch::jit::toIValue(node->input(2));
    }
  });
}

void milbench_script_state(const Module* module, void* list) {
  std::unordered_set<const void*> listed;
  auto add = [&](const auto& each) {
    if (each.value.is_floating_point() && listed.insert(each.value.unsafeGetTensorImpl()).second) {
      milbench_list_tensor(list, each.name.c_str(), new Tensor(each.value));
    }
  };
  for (const auto& each : module->named_parameters()) add(each);
  for (const auto& each : module->named_buffers()) add(each);
}

const char* milbench_script_call(Module* module, const char* method, bool training, const Tensor* input, Tensor** outputs) {
  return guarded([&] {
    // The optimiser rewrites a method after its first calls, so a resumed run would round differently.
    torch::jit::setGraphExecutorOptimize(false);
    if (module->is_training() != training) set_mode(*module, training);
    c10::IValue result = module->get_method(method)(input ? std::vector<c10::IValue>{*input} : std::vector<c10::IValue>{});
    std::vector<c10::IValue> parts = result.isTuple() ? result.toTupleRef().elements().vec() : std::vector{result};
    for (size_t part = 0; part < std::min<size_t>(parts.size(), 2); part++) {
      if (parts[part].isTensor()) outputs[part] = new Tensor(parts[part].toTensor());
    }
  });
}
}
