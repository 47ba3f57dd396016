#include "formats/program.h"

namespace pumice::formats {
namespace {

void add_reads(const std::vector<Argument>& arguments, std::set<size_t>& read) {
  for (const Argument& argument : arguments) {
    if (const auto* reference = argument.as<Reference>()) read.insert(reference->id);
    if (const auto* list = argument.as<std::vector<Argument>>()) add_reads(*list, read);
    if (const auto* block = argument.as<std::shared_ptr<const Block>>()) {
      for (const Call& call : (*block)->calls) add_reads(call.arguments, read);
      add_reads((*block)->results, read);
    }
  }
}

}  // namespace

std::set<size_t> values_read(const Program& program) {
  std::set<size_t> read;
  for (const Call& call : program.calls) add_reads(call.arguments, read);
  for (const Update& update : program.updates) add_reads({update.value}, read);
  add_reads(program.outputs, read);
  return read;
}

}  // namespace pumice::formats
