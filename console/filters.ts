// A page's filters. They live in the URL, as in #/page?name=value, so they survive Back and a reload.
import { h } from "./dom";
import { type Choice, options } from "./fields";
import { actions, button, type View } from "./widgets";

export class Filters {
  private readonly values = new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
  private readonly controls = new Map<string, HTMLInputElement | HTMLSelectElement>();

  /** `changed` is called after each change, usually to load the list again. */
  constructor(
    private readonly view: View,
    private readonly changed: () => unknown,
  ) {}

  /** Empty if it is not set. */
  get(name: string): string {
    return this.values.get(name) ?? "";
  }

  /** Those of the named filters that are set, as a URL's query. */
  query(...names: string[]): string {
    return new URLSearchParams([...this.values].filter(([name, value]) => value && names.includes(name))).toString();
  }

  /** An empty value removes its filter. Any change but that of `cursor` goes back to a list's first page. */
  set(changes: Record<string, string>): void {
    this.store(changes);
    for (const [name, control] of this.controls) if (name in changes) control.value = changes[name];
    this.changed();
  }

  search(name: string, label: string, placeholder = label): HTMLInputElement {
    const typed = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
    const input = h("input", { type: "search", "aria-label": label, placeholder, value: this.get(name), ...typed });
    let timer = 0;
    input.oninput = () => {
      this.store({ [name]: input.value.trim() });
      clearTimeout(timer);
      timer = setTimeout(() => this.view.signal.aborted || this.changed(), 200);
    };
    this.controls.set(name, input);
    return input;
  }

  /** The choice with the empty value stands for no filter. */
  select(name: string, label: string, choices: Choice[]): HTMLSelectElement {
    const select = h("select", { "aria-label": label }, options(choices, this.get(name)));
    // A link may bring a value that is not offered. The list is filtered by it, so it has to show.
    if (select.value !== this.get(name)) select.append(...options([this.get(name)], this.get(name)));
    select.onchange = () => this.set({ [name]: select.value });
    this.controls.set(name, select);
    return select;
  }

  /** Buttons that move the filter `cursor`. A cursor leads only onwards, so the history entry keeps the way back. */
  pager(next: string | null): HTMLElement {
    const cursor = this.get("cursor");
    const earlier = (cursor && (history.state as string[] | null)) || [];
    const go = (to: string, trail: string[]): void => {
      history.replaceState(trail, "");
      this.set({ cursor: to });
      scrollTo(0, 0);
    };
    return actions(
      cursor && button("Newer", () => go(earlier.at(-1) ?? "", earlier.slice(0, -1))),
      next && button("Older", () => go(next, [...earlier, cursor])),
    );
  }

  private store(changes: Record<string, string>): void {
    if (this.view.signal.aborted) return;
    for (const [name, value] of Object.entries({ cursor: "", ...changes })) {
      if (value) this.values.set(name, value);
      else this.values.delete(name);
    }
    const query = this.values.toString();
    history.replaceState(history.state, "", (location.hash.split("?")[0] || "#/") + (query && `?${query}`));
  }
}
