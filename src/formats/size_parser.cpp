#include "formats/size_parser.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <initializer_list>
#include <locale>
#include <sstream>
#include <vector>

#include "formats/python_number.h"
#include "pumice/error.h"

namespace pumice::formats {
namespace {

constexpr int deepest = 64;
constexpr size_t longest_text = 1 << 16;

struct Spelling {
  std::string_view text, function;
};

// clang-format off
constexpr auto functions = std::to_array<Spelling>({
    {"Integer", "pos"}, {"Float", "float"}, {"Rational", "truediv"}, {"Identity", "pos"}, {"Add", "add"},
    {"Mul", "mul"}, {"Pow", "pow"}, {"PowByNatural", "pow"}, {"FloatPow", "pow"}, {"Max", "max"}, {"Min", "min"},
    {"Abs", "abs"}, {"FloorDiv", "floordiv"}, {"CleanDiv", "floordiv"}, {"Mod", "mod"}, {"PythonMod", "mod"},
    {"IntTrueDiv", "truediv"}, {"FloatTrueDiv", "truediv"}, {"ToFloat", "float"}, {"TruncToInt", "trunc"},
    {"FloorToInt", "floor"}, {"CeilToInt", "ceil"}, {"RoundToInt", "round"},
    {"ceiling", "ceil"}, {"LShift", "lshift"}, {"RShift", "rshift"}, {"Where", "where"}, {"And", "and_"},
    {"Or", "or_"}, {"Not", "not_"}, {"Equality", "eq"}, {"Unequality", "ne"}, {"Eq", "eq"}, {"Ne", "ne"},
    {"LessThan", "le"}, {"StrictLessThan", "lt"}, {"GreaterThan", "ge"}, {"StrictGreaterThan", "gt"},
    {"int", "trunc"}, {"math.trunc", "trunc"}, {"math.floor", "floor"}, {"math.ceil", "ceil"},
    {"torch.sym_float", "float"}, {"torch.sym_int", "trunc"}, {"torch.sym_max", "max"}, {"torch.sym_min", "min"},
    {"torch.sym_not", "not_"}, {"torch.sym_ite", "where"}, {"OpaqueUnaryFn_sqrt", "sqrt"}, {"math.sqrt", "sqrt"},
    {"torch._sym_sqrt", "sqrt"}, {"OpaqueUnaryFn_log2", "log2"}, {"math.log2", "log2"}, {"math.pow", "pow"}});
// clang-format on

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_word(char c) { return is_digit(c) || is_letter(c); }

/// Recursive descent, with a function for each of Python's levels of precedence.
class Parser {
 public:
  Parser(std::string_view text, const SizeNames& names) : rest_(text), names_(names) {}

  Expr whole() {
    const Number result = conditional();
    skip_spaces();
    if (!rest_.empty() || !result.is_integer()) give_up();
    return result.integer();
  }

 private:
  [[noreturn]] static void give_up() { throw Error(ErrorKind::unsupported, "not a size"); }

  static Number call(std::string_view function, const std::vector<Number>& operands) {
    const std::optional<Number> result = calculate(function, operands);
    if (!result) give_up();
    return *result;
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    if (is_letter(token.back()) && rest_.size() > token.size() && is_word(rest_[token.size()])) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) give_up();
  }

  std::string_view take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  Number nested(Number (Parser::*level)()) {
    if (++depth_ > deepest) give_up();
    Number result = (this->*level)();
    --depth_;
    return result;
  }

  Number chain(Number (Parser::*operand)(), std::initializer_list<Spelling> operators) {
    Number result = (this->*operand)();
    for (int length = 0; length < 4 * deepest; ++length) {
      const Spelling* found = std::ranges::find_if(operators, [&](const Spelling& op) { return accept(op.text); });
      if (found == operators.end()) return result;
      result = call(found->function, {result, (this->*operand)()});
    }
    give_up();
  }

  Number conditional() {
    Number first = disjunction();
    if (!accept("if")) return first;
    const Number condition = disjunction();
    expect("else");
    return call("where", {condition, first, nested(&Parser::conditional)});
  }
  Number disjunction() { return chain(&Parser::conjunction, {{"or", "or_"}}); }
  Number conjunction() { return chain(&Parser::negation, {{"and", "and_"}}); }
  Number negation() { return accept("not") ? call("not_", {nested(&Parser::negation)}) : comparison(); }

  Number comparison() {
    constexpr auto operators =
        std::to_array<Spelling>({{"==", "eq"}, {"!=", "ne"}, {"<=", "le"}, {">=", "ge"}, {"<", "lt"}, {">", "gt"}});
    Number left = shift();
    std::optional<Number> all;
    for (int length = 0; length < deepest; ++length) {
      const auto found = std::ranges::find_if(operators, [&](const Spelling& op) { return accept(op.text); });
      if (found == operators.end()) return all.value_or(left);
      const Number right = shift();
      all = call("and_", {all.value_or(Number::of_integer(1)), call(found->function, {left, right})});
      left = right;
    }
    give_up();
  }

  Number shift() { return chain(&Parser::sum, {{"<<", "lshift"}, {">>", "rshift"}}); }
  Number sum() { return chain(&Parser::product, {{"+", "add"}, {"-", "sub"}}); }
  Number product() {
    return chain(&Parser::factor, {{"*", "mul"}, {"//", "floordiv"}, {"/", "truediv"}, {"%", "mod"}});
  }

  Number factor() {
    if (accept("-")) return call("neg", {nested(&Parser::factor)});
    const Number base = primary();
    return accept("**") ? call("pow", {base, nested(&Parser::factor)}) : base;
  }

  Number primary() {
    if (accept("(")) {
      Number inner = nested(&Parser::conditional);
      expect(")");
      return inner;
    }
    if (accept("True") || accept("true")) return Number::of_integer(1);
    if (accept("False") || accept("false")) return Number::of_integer(0);
    if (rest_.starts_with("L[")) return source();
    if (rest_.starts_with('\'')) return quoted();
    if (!rest_.empty() && is_digit(rest_[0])) return number(take(number_length()));
    return function_call();
  }

  size_t number_length() const {
    size_t length = 1;
    const auto is_exponent_sign = [&] {
      return rest_[length - 1] == 'e' && (rest_[length] == '-' || rest_[length] == '+');
    };
    while (length < rest_.size() && (is_word(rest_[length]) || rest_[length] == '.' || is_exponent_sign())) ++length;
    return length;
  }

  static Number number(std::string_view text) {
    int64_t integer = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), integer);
    if (error == std::errc() && end == text.data() + text.size()) {
      // Guards compare sizes with the greatest int64. Any bound that no size reaches means the same.
      return Number::of_integer(std::clamp(integer, -Range::unbounded / 2, Range::unbounded / 2));
    }
    std::istringstream stream{std::string(text)};
    stream.imbue(std::locale::classic());
    double real = 0;
    if (!(stream >> real) || !stream.eof()) give_up();
    return Number::of_float(real);
  }

  /// The argument of `Symbol` or of `Float`.
  Number quoted() {
    expect("'");
    const std::string_view text = take(rest_.find('\''));
    expect("'");
    const auto found = names_.find(text);
    return found == names_.end() ? number(text) : Number::of_integer(found->second);
  }

  /// The longest name that the text starts with.
  Number source() {
    const SizeNames::value_type* best = nullptr;
    for (const auto& name : names_) {
      if (rest_.starts_with(name.first)) best = &name;
    }
    if (best == nullptr) give_up();
    take(best->first.size());
    return Number::of_integer(best->second);
  }

  std::string_view dotted_name() {
    skip_spaces();
    return take(std::ranges::find_if(rest_, [](char c) { return !is_word(c) && c != '.'; }) - rest_.begin());
  }

  /// Keywords, as in `Symbol('s0', positive=True)`, change no value.
  bool skip_keyword() {
    const std::string_view start = rest_;
    if (!dotted_name().empty() && !rest_.starts_with("==") && accept("=")) return !dotted_name().empty();
    rest_ = start;
    return false;
  }

  Number function_call() {
    const std::string_view name = dotted_name();
    expect("(");
    std::vector<Number> operands;
    do {
      if (!skip_keyword()) operands.push_back(nested(&Parser::conditional));
    } while (operands.size() < deepest && accept(","));
    expect(")");
    if (name == "Symbol") return call("pos", operands);
    if (name == "TruncToFloat") return call("float", {call("trunc", operands)});
    if (name == "CeilDiv") return call("ceil", {call("truediv", operands)});
    const auto known = std::ranges::find(functions, name, &Spelling::text);
    return call(known == functions.end() ? name : known->function, operands);
  }

  std::string_view rest_;
  const SizeNames& names_;
  int depth_ = 0;
};

}  // namespace

std::optional<Expr> parse_size(std::string_view text, const SizeNames& names) {
  if (text.size() > longest_text) return std::nullopt;
  try {
    return Parser(text, names).whole();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace pumice::formats
