// The frame that decodes and draws a guest's screen. It has no origin, no token and no network: the console hands it
// the connection's bytes through a message port. So a guest that breaks the decoder gains nothing.
import RFB from "@novnc/novnc";
import type { FromFrame, ToFrame } from "./messages";

const returnKey = 0xff0d;

function keysymOf(character: string): number {
  const point = character.codePointAt(0) ?? 0;
  return character === "\n" ? returnKey : point < 0x100 ? point : 0x1000000 + point;
}

function connect(port: MessagePort): void {
  const tell = (message: FromFrame): void => port.postMessage(message);
  // What noVNC needs of a WebSocket.
  const channel = {
    binaryType: "arraybuffer",
    protocol: "",
    readyState: WebSocket.OPEN,
    onopen: null,
    onerror: null,
    onmessage: null as ((event: { data: ArrayBuffer }) => void) | null,
    send: (bytes: Uint8Array) => tell(bytes.slice().buffer),
    close: () => tell("disconnected"),
  };
  const rfb = new RFB(document.body, channel, { shared: true });
  Object.assign(rfb, { background: "transparent", scaleViewport: true, viewOnly: true });
  rfb.addEventListener("connect", () => tell("connected"));
  rfb.addEventListener("credentialsrequired", channel.close);
  port.onmessage = ({ data }: MessageEvent<ToFrame>) => {
    if (data instanceof ArrayBuffer) {
      channel.onmessage?.({ data });
      tell({ taken: data.byteLength });
    } else if ("text" in data) {
      for (const character of data.text) rfb.sendKey(keysymOf(character), null);
    } else {
      rfb.viewOnly = !data.control;
      if (data.control) rfb.focus();
    }
  };
  const release = (event: KeyboardEvent): void => {
    if (event.key !== "Escape" || !event.shiftKey) return;
    event.stopPropagation();
    tell("released");
  };
  addEventListener("keydown", release, true);
}

const { port1, port2 } = new MessageChannel();
parent.postMessage("screen", location.origin, [port2]);
connect(port1);
