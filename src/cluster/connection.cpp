#include "cluster/connection.hpp"

namespace berth::cluster {
namespace {

std::size_t count_values(const json::value& value) {
    std::size_t count = 1;
    if (const json::object* object = value.if_object()) {
        for (const auto& member : *object) count += count_values(member.value());
    } else if (const json::array* array = value.if_array()) {
        for (const json::value& item : *array) count += count_values(item);
    }
    return count;
}

}  // namespace

void require_few_values(const json::value& value, std::size_t most) {
    if (count_values(value) > most) throw Error(Code::invalid_request, "the worker's message has too many values");
}

}  // namespace berth::cluster
