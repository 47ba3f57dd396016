// Walks a program's calls: binds their arguments, applies the lowerings, carries out writes in place, and holds each
// result against what the file declares.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "aten/calls/lowering.h"

namespace pumice::aten {

/// Lists the ops that cannot be lowered, one to a line. The lines are printable.
class OpsRefused : public Error {
 public:
  explicit OpsRefused(const std::string& message) : Error(ErrorKind::unsupported, message) {}
  ~OpsRefused() override;
};

class Interpreter {
 public:
  Interpreter(const formats::Program& program, GraphState& graph_state);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;
  ~Interpreter() = default;

  void define(formats::Reference value, Item item);
  Item evaluate(const formats::Argument& argument);
  /// From now on, a call whose results nothing reads is passed over.
  void drop_unread_calls() { unread_ = formats::unread_calls(program_); }
  /// Goes on past a call that cannot be lowered, so that `report_refusals` can name them all.
  void run(const std::vector<formats::Call>& calls);
  /// Why a call that was run could not be lowered; empty if it could.
  std::string refusal_of(const formats::Call& call) const;
  /// Throws `OpsRefused` if any call was refused.
  void report_refusals() const;

 private:
  struct Refusal {
    int count = 0;
    std::string op, first_module;
  };

  void lower(const formats::Call& source);
  Item lower_under_autocast(Lower lowering, Call& call);
  std::vector<Call::Argument> bind(const formats::Call& source);
  bool is_misdeclared(const Item& item) const;
  void define_results(const formats::Argument& results, const Item& item, bool may_be_misdeclared);
  Item conformed(const Item& item, const formats::Declaration& declared);
  void stand_in_for(const formats::Argument& results);
  Item::List run_block(const formats::Block& block, const Item::List& arguments);

  const formats::Program& program_;
  GraphState& graph_state_;
  /// Empty where the call that defines the value was refused.
  std::vector<std::optional<Item>> values_;
  std::set<const formats::Call*> unread_;
  /// What is left of the declarations whose shapes the exporter got wrong.
  std::deque<formats::Declaration> corrected_;
  std::set<const formats::Declaration*> is_corrected_;
  std::map<std::string, Refusal> refusals_;
  std::map<const formats::Call*, std::string> causes_;
};

}  // namespace pumice::aten
