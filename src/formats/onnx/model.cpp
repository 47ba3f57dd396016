#include "formats/onnx/model.h"

#include "formats/onnx/order.h"
#include "formats/onnx/tensors.h"

namespace pumice::formats::onnx {
namespace {

std::string_view domain_in(Message& message) {
  const std::string_view domain = text_in(message);
  return domain == "ai.onnx" ? "" : domain;
}

void read_opset(Message message, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1):
        domain = domain_in(message);
        break;
      case varint(2):
        version = message.get_int64();
        break;
      default:
        message.skip();
    }
  }
  opsets[domain] = version;
}

Dimension read_dimension(Message message) {
  Dimension dimension;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1):
        dimension.size = message.get_int64();
        break;
      case delimited(2):
        dimension.name = text_in(message);
        break;
      default:
        message.skip();
    }
  }
  // Some converters write -1 for a dynamic size.
  if (dimension.size < 0) dimension.size.reset();
  return dimension;
}

void read_tensor_type(Message message, Port& port) {
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1):
        port.type = element_type(message.get_int64());
        break;
      case delimited(2):
        port.shape.emplace();
        for (Message shape = message.get_message(); shape.next(1, protozero::pbf_wire_type::length_delimited);)
          port.shape->push_back(read_dimension(shape.get_message()));
        break;
      default:
        message.skip();
    }
  }
}

Port read_port(Message message) {
  Port port;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1):
        port.name = text_in(message);
        break;
      case delimited(2):
        for (Message type = message.get_message(); type.next(1, protozero::pbf_wire_type::length_delimited);)
          read_tensor_type(type.get_message(), port);
        break;
      default:
        message.skip();
    }
  }
  return port;
}

class ModelReader {
 public:
  ModelReader(const std::shared_ptr<const MappedFile>& file, const Files& data_files) : tensors_(file, data_files) {}

  Model read(Message message) {
    Model model;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(7):
          model.graph = read_graph(message.get_message(), 0);
          break;
        case delimited(8):
          read_opset(message.get_message(), model.opsets);
          break;
        case delimited(25):
          read_function(message.get_message(), model);
          break;
        default:
          message.skip();
      }
    }
    // The versions come after the graph, so a file that was cut short there lacks them.
    if (model.graph.outputs.empty() || model.opsets.empty())
      damaged("it has no outputs or no opset; it may be cut short");
    if (!model.graph.captured.empty()) damaged(fmt::format("nothing defines '{}'", model.graph.captured[0]));
    model.files = std::move(tensors_.files);
    return model;
  }

 private:
  /// A message of two bytes becomes hundreds in memory, so their number has a limit.
  void count_part() {
    constexpr size_t most_parts = 4 * most_nodes;
    if (++parts_ > most_parts)
      fail(ErrorKind::unsupported, "it has more than {} nodes, attributes, tensors and inputs", most_parts);
  }

  Attribute read_attribute(Message message, int depth) {
    count_part();
    Attribute attribute;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1):
          attribute.name = text_in(message);
          break;
        case fixed32(2):
        case fixed32(7):
        case delimited(7):
          append_floats(message, attribute.reals);
          break;
        case varint(3):
        case varint(8):
        case delimited(8):
          append_integers(message, attribute.integers);
          break;
        case delimited(4):
        case delimited(9):
          attribute.texts.push_back(text_in(message));
          break;
        case delimited(5):
          attribute.tensor = tensors_.read(message.get_message());
          break;
        case delimited(6):
          attribute.graph = std::make_shared<Subgraph>(read_graph(message.get_message(), depth + 1));
          break;
        case delimited(21):
          attribute.reference = text_in(message);
          break;
        default:
          message.skip();
      }
    }
    return attribute;
  }

  Node read_node(Message message, int depth) {
    count_part();
    Node node;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1):
          node.inputs.push_back(text_in(message));
          break;
        case delimited(2):
          node.outputs.push_back(text_in(message));
          break;
        case delimited(3):
          node.name = text_in(message);
          break;
        case delimited(4):
          node.op = text_in(message);
          break;
        case delimited(5):
          node.attributes.push_back(read_attribute(message.get_message(), depth));
          break;
        case delimited(7):
          node.domain = domain_in(message);
          break;
        case delimited(8):
          node.overload = text_in(message);
          break;
        default:
          message.skip();
      }
    }
    return node;
  }

  Subgraph read_graph(Message message, int depth) {
    if (depth > deepest_nesting)
      fail(ErrorKind::unsupported, "its graphs are nested more than {} deep", deepest_nesting);
    Subgraph graph;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1):
          graph.nodes.push_back(read_node(message.get_message(), depth));
          break;
        case delimited(5):
          count_part();
          graph.initializers.push_back(tensors_.read(message.get_message()));
          break;
        case delimited(11):
        case delimited(12):
          count_part();
          (message.tag() == 11 ? graph.inputs : graph.outputs).push_back(read_port(message.get_message()));
          break;
        case delimited(15):
          fail(ErrorKind::unsupported, "it has sparse weights; save them as dense ones");
        default:
          message.skip();
      }
    }
    put_in_order(graph);
    return graph;
  }

  void read_function(Message message, Model& model) {
    count_part();
    Function function;
    std::string_view name, domain, overload;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case delimited(1):
          name = text_in(message);
          break;
        case delimited(4):
        case delimited(5):
          count_part();
          (message.tag() == 4 ? function.body.inputs : function.body.outputs).push_back({text_in(message)});
          break;
        case delimited(7):
          function.body.nodes.push_back(read_node(message.get_message(), 0));
          break;
        case delimited(9):
          read_opset(message.get_message(), function.opsets);
          break;
        case delimited(10):
          domain = domain_in(message);
          break;
        case delimited(11):
          function.defaults.push_back(read_attribute(message.get_message(), 0));
          break;
        case delimited(13):
          overload = text_in(message);
          break;
        default:
          message.skip();
      }
    }
    put_in_order(function.body);
    model.functions[{domain, name, overload}] = std::move(function);
  }

  TensorReader tensors_;
  size_t parts_ = 0;
};

}  // namespace

Model read_model(const std::shared_ptr<const MappedFile>& file, const Files& data_files) {
  const std::span<const std::byte> bytes = file->bytes();
  try {
    return ModelReader(file, data_files).read({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  } catch (const protozero::end_of_buffer_exception&) {
    damaged("it ends within a field, so it may be cut short");
  } catch (const protozero::exception&) {
    damaged("a field cannot be read");
  }
}

}  // namespace pumice::formats::onnx
