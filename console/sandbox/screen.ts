// The live screen of a sandbox from the template `desktop`. A sandboxed frame draws it, and this side holds the token.
import { call, isAbort, send, sleep } from "../api";
import { type Child, fill, h } from "../dom";
import type { FromFrame, ToFrame } from "../screen/messages";
import type { Sandbox, Session } from "../types";
import { actions, button, messageOf, type View } from "../widgets";
import { pathOf } from "./lifecycle";

const vncPort = 5901;
/** A screen asks for one update at a time, so only a guest that floods it gets this far ahead. */
const maxBacklog = 128 << 20;

/** Puts a new frame in `holder`, and waits for its port. */
function loadFrame(holder: HTMLElement, signal: AbortSignal): Promise<MessagePort> {
  const frame = h("iframe", { src: "/console/screen.html", sandbox: "allow-scripts", title: "The sandbox's screen" });
  const limit = AbortSignal.any([signal, AbortSignal.timeout(30000)]);
  fill(holder, frame);
  return new Promise((resolve, reject) => {
    const take = (event: MessageEvent): void => void (event.source === frame.contentWindow && resolve(event.ports[0]));
    addEventListener("message", take, { signal: limit });
    limit.onabort = () => reject(new Error("the screen's frame did not load"));
  });
}

/** Passes bytes between the frame and the guest until either ends. */
function relay(session: Session, port: MessagePort, hear: (what: string) => void, signal: AbortSignal): Promise<void> {
  const url = new URL(session.attach?.url ?? "", location.origin.replace(/^http/, "ws"));
  const socket = new WebSocket(url, session.attach?.token);
  socket.binaryType = "arraybuffer";
  let backlog = 0;
  return new Promise((resolve) => {
    const end = (): void => {
      signal.removeEventListener("abort", end);
      socket.close();
      port.close();
      resolve();
    };
    signal.addEventListener("abort", end);
    socket.onclose = end;
    socket.onmessage = ({ data }: MessageEvent<unknown>) => {
      if (!(data instanceof ArrayBuffer)) return;
      backlog += data.byteLength;
      if (backlog > maxBacklog) end();
      else port.postMessage(data, [data]);
    };
    port.onmessage = ({ data }: MessageEvent<FromFrame>) => {
      if (data instanceof ArrayBuffer) socket.send(data);
      else if (data === "disconnected") end();
      else if (typeof data === "string") hear(data);
      else backlog -= data.taken;
    };
  });
}

export function screenTab(view: View, sandbox: Sandbox): Child {
  const holder = h("div", { class: "screen" });
  const status = h("p", { class: "muted", role: "status" }, "Connecting…");
  const text = h("input", {
    "aria-label": "Text to type",
    placeholder: "Text to type",
    autocomplete: "off",
    autocapitalize: "off",
  });
  const pressEnter = button("Enter", () => tell({ text: "\n" }));
  const typing = h("form", { class: "actions", hidden: true }, text, h("button", {}, "Type"), pressEnter);
  const toggle = button("Take over", () => setControl(!inControl), "primary");
  let port: MessagePort | null = null;
  let inControl = false;
  const tell = (message: ToFrame): void => port?.postMessage(message);

  function setControl(wanted: boolean): void {
    inControl = wanted;
    tell({ control: wanted });
    toggle.textContent = wanted ? "Only watch" : "Take over";
    typing.hidden = !wanted;
    holder.toggleAttribute("data-in-control", wanted);
    status.textContent = wanted
      ? "You have the mouse and the keyboard, and so do the sandbox's programs. Shift+Esc gives them up."
      : "You are watching. Your mouse and keyboard do not reach the sandbox.";
  }

  function hear(what: string): void {
    if (what === "connected") toggle.disabled = false;
    if (what === "released") toggle.focus();
    setControl(false);
  }

  async function connect(): Promise<void> {
    const path = pathOf(sandbox.id);
    const session = await call<Session>("POST", `${path}/port-sessions`, { port: vncPort, protocol: "tcp" });
    try {
      view.signal.throwIfAborted();
      port = await loadFrame(holder, view.signal);
      await relay(session, port, hear, view.signal);
    } finally {
      send("DELETE", `${path}/sessions/${session.id}`).catch(() => {});
    }
  }

  async function stayConnected(): Promise<void> {
    for (let pause = 1000; !view.signal.aborted; pause = Math.min(2 * pause, 10000)) {
      let why = "The screen is not connected";
      await connect().catch((error: unknown) => (why = isAbort(error) ? why : messageOf(error)));
      if (!toggle.disabled) pause = 1000;
      setControl(false);
      toggle.disabled = true;
      fill(holder);
      status.textContent = `${why}. Trying again…`;
      await sleep(pause);
    }
  }

  typing.onsubmit = (event) => {
    event.preventDefault();
    tell({ text: text.value });
    text.value = "";
  };
  toggle.disabled = true;
  void stayConnected();
  const enlarge = document.fullscreenEnabled && button("Full screen", () => holder.requestFullscreen());
  return [h("div", { class: "screen-bar" }, actions(toggle, enlarge), typing, status), holder];
}
