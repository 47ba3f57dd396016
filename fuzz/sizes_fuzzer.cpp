// The symbolic sizes and guards of a .pt2 file.
#include "formats/size_parser.h"
#include "fuzzing.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using pumice::Expr;
  const Expr bounded = Expr::symbol(0, {2, 512});
  const Expr unbounded = Expr::symbol(1, {0, INT32_MAX});
  const pumice::formats::SizeNames names{
      {"s0", bounded}, {"s1", unbounded}, {"L['x'].size()[0]", bounded}, {"L['x'].size()[1]", unbounded}};
  return pumice::fuzz::survives([&] {
    if (const auto parsed = pumice::formats::parse_size({reinterpret_cast<const char*>(data), size}, names)) {
      parsed->evaluate(std::vector<int64_t>{512, INT32_MAX});
    }
  });
}
