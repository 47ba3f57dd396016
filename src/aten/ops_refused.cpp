// Apart from the interpreter, since a build without the lowerings names this exception too.
#include "aten/interpreter.h"

namespace pumice::aten {

OpsRefused::~OpsRefused() = default;

}  // namespace pumice::aten
