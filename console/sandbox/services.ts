// The apps that a sandbox's template keeps running. Asking for them counts as a use of the sandbox and would wake it,
// so they are read only while it runs: once, and again on request.
import { fromBase64, get } from "../api";
import { tell } from "../dialogs";
import { type Child, fill, h } from "../dom";
import type { Service, ServiceLog } from "../types";
import { actions, badge, button, live, table, type View } from "../widgets";
import { pathOf } from "./lifecycle";

function serviceList(view: View, id: string): Child {
  const path = `${pathOf(id)}/services`;
  const showLog = async ({ name }: Service): Promise<void> => {
    const log = await get<ServiceLog>(`${path}/${encodeURIComponent(name)}/logs`, view);
    const text = new TextDecoder().decode(fromBase64(log.data_base64));
    tell(`The output of ${name}`, h("pre", { tabindex: 0 }, text || "(empty)"));
  };
  const render = (services: Service[]): Child =>
    services.length === 0
      ? h("p", { class: "muted" }, "Its template declares none.")
      : [
          table(services, (one) => one.name, {
            App: (one) => one.name,
            State: (one) => badge(one.state),
            Process: (one) => one.pid,
            Restarts: (one) => one.restarts,
            "Last exit code": (one) => one.exit_code,
            Actions: (one) => actions(button("Output", () => showLog(one))),
          }),
          actions(button("Refresh", list.refresh)),
        ];
  const list = live(view, () => get<Service[]>(path, view), render, 0);
  return list.element;
}

/** `follow` is to be told the sandbox's state whenever that may have changed. */
export function services(view: View, id: string): { element: HTMLElement; follow: (state: string) => void } {
  const element = h("div");
  let shown = "";
  function follow(state: string): void {
    // A checkpoint shows `suspending` for a moment.
    if (state === shown || (state === "suspending" && shown === "running")) return;
    shown = state;
    fill(
      element,
      state === "running" ? serviceList(view, id) : h("p", { class: "muted" }, "They are shown while it runs."),
    );
  }
  return { element, follow };
}
