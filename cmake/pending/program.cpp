#include "plan/program.h"

#include "base/error.h"

namespace pumice::plan {
struct Program::Stages {};
Program::Program(const Graph&, const Capabilities&, const Options&) { fail(ErrorKind::device, "no planner yet"); }
Program::~Program() = default;
const Residents& Program::residents() const { fail(ErrorKind::device, "no planner yet"); }
Plan Program::plan(const SymbolValues&, const Chooser&) { fail(ErrorKind::device, "no planner yet"); }
}  // namespace pumice::plan
