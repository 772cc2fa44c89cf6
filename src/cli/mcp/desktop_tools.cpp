#include "cli/mcp/desktop_tools.hpp"

#include <boost/endian/conversion.hpp>

#include "cli/mcp/guest_tools.hpp"
#include "cli/terminal/output.hpp"

namespace berth::cli {
namespace {

using Words = std::vector<std::string>;

constexpr std::size_t max_image = 16 * mib;
constexpr std::int64_t max_seconds = 600;

/// Returns its standard output.
std::string run(ApiClient& client, const std::string& sandbox, const Words& argv, const std::stop_token& stop) {
    std::string output;
    std::string errors;
    const auto take = [&](const std::string& stream, std::string_view bytes) {
        if (stream == "stderr") errors.append(bytes.substr(0, kib - errors.size()));
        if (stream == "stdout") output.append(bytes.substr(0, max_image + 1 - output.size()));
    };
    const json::object end = follow_command(client, sandbox, {{"command", to_json(argv)}}, max_seconds, take, stop);
    if (end.at("exit_code") != 0)
        throw Error(Code::failed_precondition,
                    argv[0] + " failed: " + (errors.empty() ? cell(end.at("status")) : std::string(trim(errors))));
    return output;
}

json::object image_result(const std::string& png) {
    constexpr std::string_view start("\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16);
    if (png.size() > max_image) throw Error(Code::upstream_error, "the screenshot is larger than 16 MiB");
    if (!png.starts_with(start) || png.size() < start.size() + 8)
        throw Error(Code::upstream_error, "the screenshot is not a PNG");
    const auto* size = reinterpret_cast<const unsigned char*>(png.data() + start.size());
    return {{"width", boost::endian::load_big_u32(size)},
            {"height", boost::endian::load_big_u32(size + 4)},
            {png_member, to_base64(png)}};
}

std::string coordinate(const api::Field& field) { return std::to_string(field.integer(0, 16383)); }

std::string number(const api::Field& field, std::int64_t most, std::int64_t usual) {
    return std::to_string(field.optional_integer(1, most).value_or(usual));
}

/// X numbers the buttons in this order, and a step of the wheel is a click.
std::string button_number(const api::Field& field, const Words& names, std::ptrdiff_t first) {
    const std::string name = field ? field.one_of(names) : names[0];
    return std::to_string(first + (std::ranges::find(names, name) - names.begin()));
}

Words mouse_command(const std::string& tool, const api::Field& arguments) {
    Words argv{"/opt/berth/desktop/mouse", coordinate(arguments["x"]), coordinate(arguments["y"])};
    if (tool == "click") {
        const std::string button = button_number(arguments["button"], {"left", "middle", "right"}, 1);
        argv.insert(argv.end(), {"click", button, number(arguments["count"], 3, 1)});
    } else if (tool == "scroll") {
        const std::string button = button_number(arguments["direction"], {"up", "down", "left", "right"}, 4);
        if (!arguments["direction"]) throw arguments["direction"].invalid("is required");
        argv.insert(argv.end(), {"click", button, number(arguments["steps"], 100, 3)});
    } else if (tool == "drag") {
        argv.insert(argv.end(), {"drag", coordinate(arguments["to_x"]), coordinate(arguments["to_y"])});
    }
    return argv;
}

Words command_for(const std::string& tool, const api::Field& arguments) {
    if (tool == "screenshot") return {"scrot", "--pointer", "--overwrite", "--file", "/dev/stdout"};
    if (tool == "type_text") return {"/opt/berth/desktop/keyboard.py", "type", arguments["text"].text(16 * kib)};
    if (tool == "press_keys") return {"/opt/berth/desktop/keyboard.py", "press", arguments["keys"].text(kib)};
    if (tool == "open_url") return {"/opt/berth/desktop/open", arguments["url"].text(8 * kib)};
    return mouse_command(tool, arguments);
}

}  // namespace

json::object use_desktop(ApiClient& client, const std::string& sandbox, const std::string& tool,
                         const api::Field& arguments, const std::stop_token& stop) {
    try {
        const std::string output = run(client, sandbox, command_for(tool, arguments), stop);
        return tool == "screenshot" ? image_result(output) : json::object{{"done", true}};
    } catch (const Error& error) {
        if (!error.is(Reason::command_not_found)) throw;
        throw Error(Code::failed_precondition, "the sandbox has no desktop: its template must be built from `desktop`");
    }
}

}  // namespace berth::cli
