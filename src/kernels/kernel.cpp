#include "kernels/kernel.h"

#include "base/error.h"

namespace pumice::kernels {
namespace {

struct Family {
  std::string_view name;
  std::vector<Recipe> (*recipes)(const Problem&);
};

Family family_of(const Graph& graph, const Group& group) {
  const Node& node = graph[group.anchor];
  if (group.is_copy) return {"copy", pointwise_recipes};
  ensure(!node.is<op::Conv>(), "convolutions are rewritten before kernels are chosen");
  if (node.is<op::Matmul>()) return {"matmul", matmul_recipes};
  if (node.is<op::Attention>()) return {"attention", attention_recipes};
  if (node.is<op::Reduce, op::ArgReduce>()) return {"reduce", reduce_recipes};
  if (node.is<op::Softmax, op::Norm>()) return {name_of(node.op), normalize_recipes};
  if (node.is<op::Scan>()) return {"scan", scan_recipes};
  if (node.is<op::ArgSort>()) return {"sort", sort_recipes};
  if (node.is<op::Scatter>()) return {"scatter", scatter_recipes};
  if (node.is<op::Nms>()) return {"suppress", nms_recipes};
  if (node.is<op::Fft>()) return {"fft", fft_recipes};
  if (node.is<op::Recurrence>()) return {"recurrence", recurrence_recipes};
  return {"pointwise", pointwise_recipes};
}

}  // namespace

std::string_view family_name(const Graph& graph, const Group& group) { return family_of(graph, group).name; }

std::vector<Recipe> recipes_for(const Problem& problem) {
  std::vector<Recipe> recipes = family_of(problem.graph, problem.group).recipes(problem);
  if (recipes.empty()) {
    fail(ErrorKind::device, "no {} kernel for {} fits this device's limits", name_of(problem.node().op),
         to_string(problem.node().shape));
  }
  return recipes;
}

}  // namespace pumice::kernels
