#include "vmm/registry/registry.hpp"

#include "vmm/firecracker/firecracker.hpp"
#include "vmm/qemu/qemu.hpp"

namespace berth::vmm {

std::span<const Driver> drivers() {
    static const std::array all{firecracker_driver(), qemu_driver()};
    return all;
}

const Driver& driver_named(std::string_view name) {
    const auto found = std::ranges::find(drivers(), name, &Driver::name);
    if (found == drivers().end()) throw Error(Code::failed_precondition, "there is no runtime " + quote(name));
    return *found;
}

std::vector<std::string> runtime_names() {
    std::vector<std::string> names;
    for (const Driver& driver : drivers()) {
        if (driver.short_name != driver.name) names.emplace_back(driver.short_name);
        names.emplace_back(driver.name);
    }
    return names;
}

bool names_runtime(std::string_view asked, std::string_view runtime) {
    const auto driver = std::ranges::find(drivers(), asked, &Driver::short_name);
    return (driver == drivers().end() ? asked : driver->name) == runtime;
}

std::unique_ptr<Runtime> make_runtime(const Context& context, const Program& program) {
    return driver_named(program.name).make_runtime(context, program);
}

std::unique_ptr<Vm> adopt(const Context& context, Subprocess process, const Path& directory) {
    const auto owner = std::ranges::find_if(drivers(), [&](const Driver& driver) { return driver.owns(directory); });
    return owner->adopt(context, std::move(process), directory);
}

}  // namespace berth::vmm
