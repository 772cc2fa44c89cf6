#include "control/storage/releases.hpp"

#include "store/queries/template_queries.hpp"

namespace berth::control {

Task<Release> Releases::find(Caller caller, std::string reference) {
    const TemplateRef wanted = TemplateRef::parse(reference);
    if (canonical_template_name(wanted.name) == "base") co_return choose_release(wanted, {fleet_.base()});
    co_return co_await context_.database.read([&](store::Sql& sql) {
        if (store::find_template(sql, caller, wanted.name))
            return choose_release(wanted, store::releases_of(sql, caller, wanted.name));
        std::vector<std::string> names;
        for (const TemplateSettings& other : store::list_templates(sql, caller)) names.push_back(other.name);
        throw Error(Code::not_found,
                    "there is no template " + quote(wanted.name) + ", only " + printable(join(names, ", "), 500));
    });
}

}  // namespace berth::control
