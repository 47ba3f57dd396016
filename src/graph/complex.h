// Complex arithmetic in terms of real arithmetic. The builders come here when they are given complex64.
#pragma once

#include <functional>

#include "graph/build.h"

namespace pumice {

/// The parts are float32, and are broadcast against each other.
Value complex(const Value& real_part, const Value& imaginary_part);
Value polar(const Value& magnitude, const Value& angle);
/// These also take real numbers.
Value real(const Value& z);
Value imag(const Value& z);
Value conjugate(const Value& z);
Value angle_of(const Value& z);

/// `abs` gives float32. A function of one operand ignores `b`. Throws for one that needs an order, such as `max`.
Value apply_to_complex(Function function, const Value& a, const Value& b);
/// A product such as a matmul, from the same product of real operands.
Value multiply_complex(const Value& a, const Value& b, const std::function<Value(const Value&, const Value&)>& product);
/// A sum or product over elements, from those of real operands.
Value combine_complex(Combine combine, const std::vector<Value>& operands,
                      const std::function<Value(const std::vector<Value>&, Combine)>& join);

}  // namespace pumice
