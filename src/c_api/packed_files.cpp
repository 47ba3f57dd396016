#include "c_api/calls.h"
#include "c_api/options.h"

using namespace pumice;
using c_api::guarded;
using c_api::need;

pumice_status pumice_model_save(const pumice_model* model, const char* path, const char* const* options,
                                const pumice_attachment* attachments, size_t attachment_count) {
  return guarded([&] {
    SaveOptions parsed = c_api::parse_save_options(options);
    for (const pumice_attachment& given : need(attachments, attachment_count, "attachments")) {
      const std::span bytes = need(static_cast<const char*>(given.bytes), given.size, "an attachment's bytes");
      parsed.attachments[&need(given.name, "an attachment's name")].assign(bytes.begin(), bytes.end());
    }
    need(model, "model").model.save(&need(path, "path"), parsed);
  });
}

pumice_status pumice_model_attachment(pumice_model* model, const char* name, const char** bytes, size_t* size) {
  return guarded([&] {
    const char*& start = need(bytes, "bytes");
    size_t& length = need(size, "size");
    const std::lock_guard lock(need(model, "model").mutex);
    std::optional<std::string>& kept = model->attachments[&need(name, "name")];
    if (!kept) kept = model->model.attachment(name);
    start = kept->c_str();
    length = kept->size();
  });
}

pumice_status pumice_model_attachment_name(pumice_model* model, size_t position, const char** name) {
  return guarded([&] {
    const char*& place = need(name, "name");
    const std::vector<std::string> names = need(model, "model").model.attachment_names();
    const std::lock_guard lock(model->mutex);
    place = position < names.size() ? model->attachments.try_emplace(names[position]).first->first.c_str() : nullptr;
  });
}
