#include <numeric>

#include "base/zeros.h"
#include "formats/packed/graphs.h"
#include "graph/nibbles.h"

namespace pumice::formats::packed {
namespace {

using executorch::count_of;
using executorch::table_at;

constexpr size_t most_dimensions = 64;
constexpr size_t most_terms = 1024;
constexpr int deepest_size = 256;

void require(bool holds, const char* what) {
  if (!holds) damaged(what);
}

template <class T>
const T& at(const std::vector<T>& items, int64_t index) {
  require(index >= 0 && index < std::ssize(items), "an index is out of range");
  return items[index];
}

template <class T>
std::optional<T> optional_of(const flatbuffers::Optional<T>& field) {
  return field ? std::optional<T>(*field) : std::nullopt;
}

template <class T>
T required(const flatbuffers::Optional<T>& field) {
  require(field.has_value(), "a field is missing");
  return *field;
}

class GraphReader {
 public:
  GraphReader(const stored::Method& method, size_t index_bytes, const LoadBlock& load)
      : method_(method), load_(load), budget_(64 * static_cast<int64_t>(index_bytes) + (1 << 20)) {}

  Graph read() {
    each(method_.sizes(), [&](const stored::Size& size) { sizes_.push_back(read_size(size)); });
    each(method_.nodes(), [&](const stored::Node& node) { nodes_.push_back(read_node(node)); });
    each(method_.symbols(), [&](const stored::Symbol& symbol) {
      const auto source = symbol.source() ? std::optional(at(nodes_, *symbol.source())) : std::nullopt;
      graph_.symbols.push_back(
          {text(symbol.name()), {symbol.low(), symbol.high()}, symbol.hint(), source, size_if(symbol.bound())});
    });
    each(method_.inputs(), [&](const stored::Port& port) { graph_.inputs.push_back(read_port(port)); });
    each(method_.outputs(), [&](const stored::Port& port) { graph_.outputs.push_back(read_port(port)); });
    each(method_.states(), [&](const stored::State& state) { graph_.states.push_back(read_state(state)); });
    each(method_.checks(), [&](const stored::Condition& check) {
      graph_.checks.push_back({at(nodes_, check.holds()), text(check.message())});
    });
    each(method_.guards(), [&](const stored::Condition& guard) {
      graph_.guards.push_back({size(guard.holds(), 0), text(guard.message())});
    });
    graph_.input_structure = text(method_.input_structure());
    graph_.output_structure = text(method_.output_structure());
    verify(graph_);
    graph_.is_folded = true;
    return std::move(graph_);
  }

 private:
  struct Size {
    Expr value;
    int depth = 0;
    int64_t rank = 0;  ///< The least that has all the axes that it mentions.
  };

  template <class Table, class Read>
  static void each(const flatbuffers::Vector<flatbuffers::Offset<Table>>* tables, const Read& read) {
    for (int64_t i = 0; i < count_of(tables); ++i) read(table_at(tables, i));
  }

  /// Tables may share their parts, so a small index could stand for a huge graph.
  void spend(int64_t work) { require((budget_ -= work) >= 0, "its graph is far larger than its index"); }

  std::string text(const flatbuffers::String* words) {
    spend(words != nullptr ? words->size() : 0);
    return executorch::text_of(words);
  }

  template <class T>
  std::vector<T> numbers(const flatbuffers::Vector<T>* items) {
    spend(count_of(items));
    return executorch::numbers_of<T>(items);
  }

  const Expr& size(int number, size_t rank) {
    const Size& found = at(sizes_, number);
    require(found.rank <= static_cast<int64_t>(rank), "an index has an axis that its tensor lacks");
    spend(found.value.atom_count());
    return found.value;
  }

  std::optional<Expr> size_if(const flatbuffers::Optional<int>& number) {
    return number ? std::optional(size(*number, 0)) : std::nullopt;
  }

  std::vector<Expr> sizes(const flatbuffers::Vector<int>* list, size_t rank) {
    std::vector<Expr> found;
    for (const int number : numbers(list)) found.push_back(size(number, rank));
    return found;
  }

  Expr read_formula(const stored::Size& table, std::vector<Expr> operands) {
    auto formula = std::make_shared<Formula>();
    const std::vector<double> constants = numbers(table.constants());
    for (const uint8_t step : numbers(table.steps()))
      formula->steps.push_back({decode(stored::FloatOp{step}), at(constants, std::ssize(formula->steps))});
    require(formula->takes(operands.size()) && std::ranges::none_of(operands, &Expr::has_position),
            "a formula does not fit its operands");
    return Expr::formula(std::move(formula), std::move(operands));
  }

  Expr build_size(const stored::Size& table, std::vector<Expr> operands) {
    const int64_t number = table.number();
    if (table.kind() == stored::SizeKind_sum) {
      const std::vector<int64_t> coefficients = numbers(table.coefficients());
      Expr sum = number;
      for (int64_t i = 0; i < std::ssize(operands); ++i) {
        sum = sum + operands[i] * at(coefficients, i);
        spend(std::ssize(sum.terms()));
      }
      return sum;
    }
    switch (const AtomKind kind = decode(table.kind())) {
      case AtomKind::symbol:
        require(number >= 0 && number < count_of(method_.symbols()) && table.low() <= table.high(),
                "a size is unknown");
        return Expr::symbol(static_cast<int>(number), {table.low(), table.high()});
      case AtomKind::axis:
        require(static_cast<uint64_t>(number) < most_dimensions && !at(operands, 0).has_position(),
                "an axis is unknown");
        return Expr::axis(static_cast<int>(number), operands[0]);
      case AtomKind::formula:
        return read_formula(table, std::move(operands));
      case AtomKind::product:
        // A product of sums would be multiplied out.
        require(std::ranges::all_of(operands, [](const Expr& e) { return e.terms().size() == 1 && e.offset() == 0; }),
                "a product has a sum for a factor");
        return std::accumulate(operands.begin(), operands.end(), Expr(1), std::multiplies());
      default:
        require(operands.size() == 2, "a size has the wrong number of operands");
        require(kind == AtomKind::min || kind == AtomKind::max || operands[1] != 0, "a size is divided by 0");
        return Expr::from_atom(kind, std::move(operands));
    }
  }

  Size read_size(const stored::Size& table) {
    Size result;
    std::vector<Expr> operands;
    for (const int number : numbers(table.operands())) {
      operands.push_back(size(number, most_dimensions));
      result.depth = std::max(result.depth, sizes_[number].depth + 1);
      result.rank = std::max(result.rank, sizes_[number].rank);
    }
    require(result.depth <= deepest_size && operands.size() <= most_terms, "a size has too many parts");
    result.value = build_size(table, std::move(operands));
    if (table.kind() == stored::SizeKind_axis) result.rank = table.number() + 1;
    return result;
  }

  static Literal literal_of(const stored::Node& node) {
    return node.integer() ? Literal(*node.integer()) : Literal(required(node.real()));
  }

  op::View read_view(const stored::Node& node, size_t rank, size_t source_rank) {
    op::View view{sizes(node.index(), rank), sizes(node.conditions(), rank), literal_of(node)};
    if (node.inverse() != nullptr) view.inverse = sizes(node.inverse(), source_rank);
    require(!view.inverse || view.inverse->size() == rank, "a view does not fit its inverse");
    return view;
  }

  op::Gather read_gather(const stored::Node& node, size_t rank) {
    op::Gather gather;
    for (const int number : numbers(node.index()))
      gather.index.push_back(number == -1 ? std::nullopt : std::optional(size(number, rank)));
    return gather;
  }

  Op read_op(const stored::Node& node, const std::vector<NodeId>& operands, size_t rank) {
    const std::vector<int> axes = numbers(node.axes());
    const auto combine = [&] { return decode(required(node.combine())); };
    switch (node.kind()) {
      case stored::Kind_input:
        return op::Input{node.position()};
      case stored::Kind_state:
        return op::State{node.position()};
      case stored::Kind_fill:
        return op::Fill{literal_of(node)};
      case stored::Kind_index_value:
        return op::IndexValue{at(sizes(node.index(), rank), 0)};
      case stored::Kind_elementwise:
        return op::Elementwise{decode(node.function())};
      case stored::Kind_view:
        return read_view(node, rank, graph_[at(operands, 0)].shape.size());
      case stored::Kind_materialize:
        return op::Materialize{axes};
      case stored::Kind_packed:
        return op::Packed{optional_of(node.integer())};
      case stored::Kind_concat:
        return op::Concat{at(axes, 0)};
      case stored::Kind_gather:
        return read_gather(node, rank);
      case stored::Kind_scatter:
        return op::Scatter{node.combine() ? std::optional(combine()) : std::nullopt};
      case stored::Kind_reduce:
        return op::Reduce{combine(), axes};
      case stored::Kind_arg_reduce:
        return op::ArgReduce{combine(), axes};
      case stored::Kind_scan:
        return op::Scan{combine(), at(axes, 0)};
      case stored::Kind_arg_sort:
        return op::ArgSort{at(axes, 0), node.descending()};
      case stored::Kind_matmul:
        return op::Matmul{node.centered()};
      case stored::Kind_conv:
        return op::Conv{numbers(node.stride()), numbers(node.padding()), numbers(node.dilation()), node.groups(),
                        node.transposed()};
      case stored::Kind_softmax:
        return op::Softmax{at(axes, 0), node.logarithm()};
      case stored::Kind_norm:
        return op::Norm{axes, required(node.real()), node.centered()};
      case stored::Kind_attention:
        return op::Attention{required(node.real()),
                             node.causal(),
                             operands.size() > op::Attention::mask,
                             operands.size() > op::Attention::hint,
                             node.empty_gives_nan(),
                             optional_of(node.replacing_limit())};
      case stored::Kind_nms:
        return op::Nms{required(node.real())};
      case stored::Kind_fft:
        return op::Fft{node.backward()};
      case stored::Kind_recurrence:
        return op::Recurrence{decode(node.cell()), operands.size() > op::Recurrence::input_weights};
      case stored::Kind_carried:
        return op::Carried{node.loop(), node.position()};
      case stored::Kind_loop:
        return op::Loop{node.loop(),
                        count_of(node.index()) > 0 ? std::optional(sizes(node.index(), 0)[0]) : std::nullopt};
      case stored::Kind_last_value:
        return op::Final{};
      default:
        damaged("it has a code that means nothing");
    }
  }

  Value read_constant(const stored::Node& node, DType dtype, const Shape& shape) {
    require(is_static(shape), "a constant has no fixed shape");
    const auto stored_as = [&](DType type, const Shape& sizes) {
      return add_node(graph_, op::Constant{load_(node.block(), type, evaluate(sizes, {}))}, {}, type, sizes);
    };
    if (node.encoding() == stored::Encoding_plain) return stored_as(dtype, shape);
    if (node.encoding() == stored::Encoding_half && dtype == DType::f32)
      return cast(stored_as(DType::f16, shape), dtype);
    const int64_t lowest = required(node.integer());
    require(node.encoding() == stored::Encoding_nibbles && fits_nibbles(dtype, lowest),
            "a constant's encoding is wrong");
    return from_nibbles(stored_as(DType::i32, nibble_words_for(shape)), lowest, dtype, shape);
  }

  NodeId read_node(const stored::Node& node) {
    graph_.current_origin = text(&table_at(method_.origins(), node.origin()));
    const DType dtype = decode(node.dtype());
    Shape shape = sizes(node.shape(), 0);
    require(shape.size() <= most_dimensions, "a tensor has too many dimensions");
    if (node.kind() == stored::Kind_constant) return read_constant(node, dtype, shape).id;
    std::vector<NodeId> operands = numbers(node.operands());
    for (NodeId& operand : operands) {
      operand = at(nodes_, operand);
      spend(graph_[operand].rank() + atom_count(graph_[operand].shape));
    }
    Op op = read_op(node, operands, shape.size());
    return graph_.add(std::move(op), std::move(operands), dtype, std::move(shape));
  }

  Port read_port(const stored::Port& port) {
    return {text(port.name()), at(nodes_, port.node()), decode(port.dtype()), port.is_scalar(), size_if(port.value())};
  }

  StateSlot read_state(const stored::State& state) {
    const NodeId id = at(nodes_, state.node());
    const Node& node = graph_[id];
    require(is_static(node.shape), "a state has no fixed shape");
    std::vector<int64_t> shape = evaluate(node.shape, {});
    return {
        text(state.name()),
        id,
        at(nodes_, state.updated()),
        state.initial() ? load_(*state.initial(), node.dtype, std::move(shape)) : zeros(node.dtype, std::move(shape)),
        state.is_random_key(),
        !state.initial() && !state.is_random_key()};
  }

  const stored::Method& method_;
  const LoadBlock& load_;
  int64_t budget_;
  Graph graph_;
  std::vector<Size> sizes_;
  std::vector<NodeId> nodes_;
};

}  // namespace

Graph read_graph(const stored::Method& method, size_t index_bytes, const LoadBlock& load) {
  try {
    return GraphReader(method, index_bytes, load).read();
  } catch (const Error& error) {
    // The builders blame their caller, which here is the file.
    if (error.kind() == ErrorKind::invalid_file || error.kind() == ErrorKind::out_of_memory) throw;
    damaged(error.what());
  }
}

}  // namespace pumice::formats::packed
