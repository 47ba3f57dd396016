#include "formats/program.h"

#include <algorithm>
#include <array>

namespace pumice::formats {
namespace {

using BlockPointer = std::shared_ptr<const Block>;

void add_references(const std::vector<Argument>& arguments, std::set<size_t>& ids) {
  for (const Argument& argument : arguments) {
    if (const auto* reference = argument.as<Reference>()) ids.insert(reference->id);
    if (const auto* list = argument.as<std::vector<Argument>>()) add_references(*list, ids);
  }
}

/// A call with no result is there for its effect: it asserts something, or writes to an argument.
bool has_effect(const Call& call) {
  if (call.op.starts_with("aten._assert_tensor_metadata")) return false;
  std::set<size_t> results;
  add_references(call.results, results);
  const std::string_view name = std::string_view(call.op).substr(0, call.op.rfind('.'));
  const std::string_view overload = std::string_view(call.op).substr(name.size());
  const auto is_written = [](const std::string& argument) { return argument == "out" || argument == "running_mean"; };
  const bool has_outs = std::ranges::any_of(std::array{"out", "values", "dim_max", "dim_min"}, [&](const char* word) {
    return overload.find(word) != std::string_view::npos;
  });
  if (results.empty() || name.ends_with('_') || has_outs || std::ranges::any_of(call.names, is_written)) return true;
  return std::ranges::any_of(call.arguments, [](const Argument& argument) {
    return argument.as<BlockPointer>() != nullptr &&
           std::ranges::any_of((*argument.as<BlockPointer>())->calls, has_effect);
  });
}

std::set<size_t> read_at_the_end(const Program& program) {
  std::set<size_t> read;
  for (const Update& update : program.updates) add_references({update.value, {update.target}}, read);
  add_references(program.outputs, read);
  return read;
}

/// If `unread` is given, the calls that need not run go there, and what they read does not count.
void add_reads(const std::vector<Call>& calls, std::set<size_t>& read, std::set<const Call*>* unread) {
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    std::set<size_t> results;
    add_references(call->results, results);
    if (unread != nullptr && std::ranges::none_of(results, [&](size_t id) { return read.contains(id); }) &&
        !has_effect(*call)) {
      unread->insert(&*call);
      continue;
    }
    add_references(call->arguments, read);
    for (const Argument& argument : call->arguments) {
      if (const auto* block = argument.as<BlockPointer>()) {
        add_references((*block)->results, read);
        add_reads((*block)->calls, read, unread);
      }
    }
  }
}

}  // namespace

std::set<size_t> values_read(const Program& program) {
  std::set<size_t> read = read_at_the_end(program);
  add_reads(program.calls, read, nullptr);
  return read;
}

std::set<const Call*> unread_calls(const Program& program) {
  std::set<size_t> read = read_at_the_end(program);
  std::set<const Call*> unread;
  add_reads(program.calls, read, &unread);
  return unread;
}

}  // namespace pumice::formats
