#include <algorithm>

#include "base/error.h"
#include "formats/pt2.h"
#include "formats/pt2_json.h"

namespace pumice::formats::pt2 {
namespace {

constexpr int deepest_structure = 100;

/// A leaf of a pytree, with each way in which a guard may spell the path to it, as "L['batch'][0]".
struct Leaf {
  Json* node;
  std::vector<std::string> paths;
};

/// nlohmann's `dump` recurses, so the depth is limited while parsing.
Json parse_shallow(const Json& text) {
  return Json::parse(text.get_ref<const std::string&>(), [](int depth, Json::parse_event_t, const Json&) {
    if (depth > 2 * deepest_structure) fail(ErrorKind::invalid_file, "the inputs or outputs are nested too deeply");
    return true;
  });
}

std::string subscript(const Json& key) {
  return key.is_string() ? "['" + key.get<std::string>() + "']" : "[" + key.dump() + "]";
}

/// The names of a container's children: the keys of a dict, or the fields of a named tuple or data class.
Json keys_of(const Json& node, const Json& named_tuples) {
  const Json& context = node.at("context");
  if (context.is_string()) {
    const auto named = named_tuples.find(context.get<std::string>());
    if (named != named_tuples.end()) return named->at("field_names");
    if (!context.get<std::string>().starts_with('[')) return Json::array();
    Json keys = parse_shallow(context);
    return !keys.empty() && keys[0].is_array() ? keys[0] : keys;
  }
  return Json::array();
}

void collect_leaves(Json& node, const std::vector<std::string>& paths, const Json& named_tuples,
                    std::vector<Leaf>& leaves) {
  constexpr size_t most_spellings = 64;
  if (node.at("type").is_null()) return leaves.push_back({&node, paths});
  const Json keys = keys_of(node, named_tuples);
  const bool is_dict = node.at("type") == "builtins.dict" || node.at("type") == "collections.OrderedDict";
  size_t position = 0;
  for (Json& child : node.at("children_spec")) {
    std::vector<std::string> longer;
    for (const std::string& path : paths) {
      if (longer.size() > most_spellings) break;
      if (!is_dict) longer.push_back(path + subscript(position));
      if (position >= keys.size()) continue;
      longer.push_back(path + subscript(keys[position]));
      if (!is_dict && keys[position].is_string()) longer.push_back(path + "." + keys[position].get<std::string>());
    }
    collect_leaves(child, longer, named_tuples, leaves);
    ++position;
  }
}

/// "args_1" is also `args[1]` of a `forward(*args)`.
std::vector<std::string> argument_paths(const std::string& name) {
  std::vector<std::string> paths{"L" + subscript(name)};
  const size_t mark = name.rfind('_');
  if (mark != std::string::npos)
    paths.push_back("L" + subscript(name.substr(0, mark)) + "[" + name.substr(mark + 1) + "]");
  return paths;
}

/// The tree is the pair (args, kwargs).
std::vector<Leaf> input_leaves(Json& tree, const Json& names, const Json& named_tuples) {
  std::vector<Leaf> leaves;
  size_t position = 0;
  for (Json& argument : tree.at("children_spec").at(0).at("children_spec")) {
    std::vector<std::string> paths;
    if (position < names.size()) paths = argument_paths(names.at(position).get<std::string>());
    paths.push_back("L['args']" + subscript(position++));
    collect_leaves(argument, paths, named_tuples, leaves);
  }
  collect_leaves(tree.at("children_spec").at(1), {"L", "L['kwargs']"}, named_tuples, leaves);
  return leaves;
}

/// Moves a leaf that is neither tensor nor number into the structure, and says whether it did.
bool fold_into_structure(const Argument& value, Json& leaf) {
  const auto* text = value.as<std::string>();
  if (text == nullptr && value.as<std::monostate>() == nullptr) return false;
  leaf["type"] = "pumice.constant";
  leaf["context"] = (text != nullptr ? Json(*text) : Json()).dump();
  return true;
}

void name_sizes(const Declaration& value, const std::string& path, SizeNames& names) {
  if (value.number) names.emplace(path, *value.number);
  if (!value.shape) return;
  for (size_t d = 0; d < value.shape->size(); ++d) {
    names.emplace(fmt::format("{}.size()[{}]", path, d), (*value.shape)[d]);
    if (value.strides) names.emplace(fmt::format("{}.stride()[{}]", path, d), value.strides->steps[d]);
  }
  if (value.strides) names.emplace(path + ".storage_offset()", value.strides->offset);
}

void read_guards(const Json& model, const SizeNames& names, Program& program) {
  const auto guards = model.find("guards_code");
  if (guards == model.end()) return;
  for (const Json& guard : *guards) {
    const auto& text = guard.get_ref<const std::string&>();
    const std::optional<Expr> holds = parse_size(text, names);
    if (!holds) {
      fail(ErrorKind::unsupported,
           "the export holds only if `{}`, which Pumice cannot evaluate; export with fixed sizes there",
           text.substr(0, 400));
    }
    if (!holds->is_constant() || holds->value() == 0) program.guards.push_back({*holds, text});
  }
}

Reference reference_in(const Argument& argument) {
  if (argument.as<Reference>() == nullptr) fail(ErrorKind::invalid_file, "a weight is not a tensor");
  return *argument.as<Reference>();
}

void require_count(size_t listed, size_t actual, const char* what) {
  if (listed != actual)
    fail(ErrorKind::invalid_file, "the signature lists {} {}, but the graph has {}", listed, what, actual);
}

std::vector<Input> sort_parameters(const Json& specs, const Block& main, Program& program) {
  require_count(specs.size(), main.parameters.size(), "parameters");
  std::vector<Input> inputs;
  for (size_t i = 0; i < specs.size(); ++i) {
    const auto [kind, spec] = choice_of(specs.at(i));
    const Argument& value = main.parameters[i];
    if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      program.weights.push_back({spec.at(kind + "_name").get<std::string>(), reference_in(value)});
    } else if (kind == "constant_input") {
      inputs.push_back({spec.at("name").get<std::string>(), value});
    } else if (kind == "user_input") {
      const auto* reference = value.as<Reference>();
      inputs.push_back({reference != nullptr ? program.values[reference->id].name : "", value});
    } else {
      fail(ErrorKind::unsupported,
           "the model takes a {}, which exists only inside PyTorch; export a model of plain tensors",
           kind == "custom_obj" ? "custom object" : kind);
    }
  }
  return inputs;
}

std::vector<Argument> sort_results(const Json& specs, const Block& main, Program& program) {
  require_count(specs.size(), main.results.size(), "results");
  std::vector<Argument> outputs;
  for (size_t i = 0; i < specs.size(); ++i) {
    const auto [kind, spec] = choice_of(specs.at(i));
    if (kind == "user_output" || kind == "loss_output") {
      outputs.push_back(main.results[i]);
    } else if (kind == "buffer_mutation" || kind == "parameter_mutation") {
      const std::string name = spec.at(kind == "buffer_mutation" ? "buffer_name" : "parameter_name").get<std::string>();
      const auto weight = std::ranges::find(program.weights, name, &Weight::name);
      if (weight == program.weights.end()) fail(ErrorKind::invalid_file, "the unknown buffer '{}' is updated", name);
      program.updates.push_back({weight->value, main.results[i]});
    } else if (kind != "user_input_mutation") {
      fail(ErrorKind::unsupported, "the model has a {} output; export it for inference alone", kind);
    }
  }
  return outputs;
}

}  // namespace

void read_signature(const Json& model, const Block& main, Program& program) {
  const Json& module = model.at("graph_module");
  const std::vector<Input> inputs = sort_parameters(module.at("signature").at("input_specs"), main, program);
  const std::vector<Argument> outputs = sort_results(module.at("signature").at("output_specs"), main, program);
  const Json& call = module.at("module_call_graph").at(0).at("signature");
  const Json none;
  const auto member = [&](const Json& object, const char* key) -> const Json& {
    return object.contains(key) ? object.at(key) : none;
  };
  const Json& named_tuples = member(module, "treespec_namedtuple_fields");

  Json input_tree = parse_shallow(call.at("in_spec"));
  std::vector<Leaf> leaves = input_leaves(input_tree.at(1), member(call, "forward_arg_names"), named_tuples);
  require_count(leaves.size(), inputs.size(), "inputs");
  SizeNames names;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (fold_into_structure(inputs[i].value, *leaves[i].node)) continue;
    program.inputs.push_back(inputs[i]);
    leaves[i].paths.push_back("L['flat_args']" + subscript(i));
    for (const std::string& path : leaves[i].paths) {
      if (const auto* value = inputs[i].value.as<Reference>()) name_sizes(program.values[value->id], path, names);
      if (const auto* number = inputs[i].value.as<int64_t>()) names.emplace(path, *number);
    }
  }
  program.input_structure = input_tree.dump();
  read_guards(model, names, program);

  Json output_tree = parse_shallow(call.at("out_spec"));
  leaves.clear();
  collect_leaves(output_tree.at(1), {}, named_tuples, leaves);
  require_count(leaves.size(), outputs.size(), "outputs");
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!fold_into_structure(outputs[i], *leaves[i].node)) program.outputs.push_back(outputs[i]);
  }
  program.output_structure = output_tree.dump();
}

}  // namespace pumice::formats::pt2

std::string pumice::formats::structure_of(const std::string& text, const std::vector<Argument>& leaves,
                                          bool is_of_inputs) {
  try {
    pt2::Json tree = pt2::parse_shallow(text);
    if (is_of_inputs && tree.at(1).at("children_spec").size() != 2) return "";
    std::vector<pt2::Leaf> found;
    pt2::collect_leaves(tree.at(1), {}, pt2::Json(), found);
    if (found.size() != leaves.size()) return "";
    for (size_t i = 0; i < leaves.size(); ++i) pt2::fold_into_structure(leaves[i], *found[i].node);
    return tree.dump();
  } catch (const pt2::Json::exception&) {
    return "";
  }
}
