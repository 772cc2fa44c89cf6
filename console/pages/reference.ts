// The API reference: how to authenticate, and each route with an example.
import { get } from "../api";
import { type Child, fill, h } from "../dom";
import { Filters } from "../filters";
import { exampleOf, takesSessionToken, variablesOf } from "../reference/examples";
import { search } from "../reference/search";
import { type Content, outline, type Route, routesOf, type Spec } from "../reference/spec";
import { code, copyButton, empty, heading, live, type View } from "../widgets";
import { section } from "./parts";

/** In the order in which they are shown. A route goes to the last that matches its path. */
const topics: [string, RegExp][] = [
  ["Sandboxes", /sandboxes|operations|events/],
  ["Commands", /\/(exec|commands|processes|services)/],
  ["Files", /\/(files|archive)/],
  ["Sessions and ports", /sessions|ports/],
  ["Snapshots", /\/snapshots|:rollback|:checkpoint/],
  ["Volumes", /volumes/],
  ["Templates and builds", /template|build|uploads/],
  ["Network", /network-policy|egress|audit|ca\.pem/],
  ["Secrets", /secrets|credential|master-key/],
  ["Organizations and keys", /orgs|\/me$/],
  ["Pools and nodes", /warm-pool|nodes/],
  ["The server", /^$/],
];

const topicOf = ({ path }: Route): string =>
  topics.filter(([, pattern]) => pattern.test(path)).at(-1)?.[0] ?? "The server";

const snippet = (label: string, text: string): HTMLElement =>
  h("div", { class: "copyable" }, h("pre", { tabindex: 0, "aria-label": label }, text), copyButton(text));

const listed = (names: string[]): Child => names.map((name, index) => [index > 0 && ", ", code(name)]);

function access(route: Route): Child {
  if (takesSessionToken(route)) return ["It takes the ", code("attach.token"), " of a session, and no API key."];
  const role = route["x-berth-role"];
  return role ? `It needs a key with at least the role ${role.replace("_", "-")}.` : "It takes no API key.";
}

function details(spec: Spec, route: Route): Child {
  const shape = (title: string, content: Content = {}): Child => {
    const json = Object.entries(content).find(([type]) => type === "application/json")?.[1];
    return [
      h("h3", {}, title, " ", h("small", {}, Object.keys(content).join(" or ") || "no body")),
      json && h("pre", { tabindex: 0, "aria-label": title }, outline(spec, json.schema)),
    ];
  };
  const named = (place: string, title: string): Child => {
    const names = route.parameters.filter((one) => one.in === place).map((one) => one.name);
    return names.length > 0 && [` ${title}: `, listed(names), "."];
  };
  const [status, reply] = Object.entries(route.responses)[0];
  const [variables, body] = [variablesOf(route), route.requestBody];
  return [
    h("p", {}, access(route), named("query", "Query parameters"), named("header", "Headers")),
    h("h3", {}, "Example ", variables.length > 0 && h("small", {}, "with your own ", listed(variables))),
    snippet("Example", exampleOf(route)),
    body && shape(body.required ? "Request" : "Optional request", body.content),
    shape(`Reply ${status}`, reply.content),
    shape("Reply to an error", route.responses.default.content),
  ];
}

function entry(spec: Spec, route: Route): HTMLElement {
  const method = h("span", { class: "method", "data-method": route.method }, route.method);
  const summary = h(
    "summary",
    {},
    method,
    " ",
    code(route.path),
    " ",
    h("small", {}, route.summary.replaceAll("`", "")),
  );
  const made = h("details", { "data-operation": route.operationId }, summary);
  made.ontoggle = () => made.childElementCount === 1 && made.append(h("div", {}, details(spec, route)));
  return made;
}

function authentication(): Child {
  const start = [
    `export BERTH_URL=${location.origin}`,
    'echo "Paste your key:" >&2 && read -rs BERTH_TOKEN && export BERTH_TOKEN &&',
    '  curl -sS "$BERTH_URL/v1/me" -H "Authorization: Bearer $BERTH_TOKEN"',
  ];
  return [
    section("Authentication"),
    h(
      "p",
      {},
      ["Send an API key with each request, as ", code("Authorization: Bearer KEY"), ". "],
      "An admin makes keys on the page Keys. The examples need these two variables, and curl 7.82 or later.",
    ),
    snippet("How to authenticate", start.join("\n")),
    h(
      "p",
      {},
      "A request that answers 202 starts an operation. With ",
      code("Prefer: wait=SECONDS"),
      " the reply waits for its end and has it as ",
      code("operation"),
      ", whose ",
      code("state"),
      " says whether it succeeded.",
    ),
  ];
}

function render(view: View, spec: Spec): Child {
  const routes = routesOf(spec);
  const entries = new Map(routes.map((route) => [route, entry(spec, route)]));
  const group = (some: Route[]): Child =>
    h(
      "div",
      { class: "routes" },
      some.map((route) => entries.get(route)),
    );
  const overview = (): Child => [
    authentication(),
    topics.map(([title]) => [section(title), group(routes.filter((route) => topicOf(route) === title))]),
  ];
  const list = h("div");
  function show(): void {
    if (!filters.get("q")) return fill(list, overview());
    const found = search(routes, filters.get("q"));
    fill(list, found.length > 0 ? group(found) : empty("No route matches", "Try fewer words, such as fork or secret."));
  }
  const filters = new Filters(view, show);
  show();
  return [h("div", { class: "actions bar" }, filters.search("q", "Search", "Search, as in: create sandbox")), list];
}

export const referencePage = (view: View): Child => [
  heading("API reference", h("a", { href: "/openapi.json" }, "openapi.json")),
  live(
    view,
    () => get<Spec>("/openapi.json"),
    (spec) => render(view, spec),
    0,
  ).element,
];
