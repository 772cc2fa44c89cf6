// The part of noVNC that the console uses. The package has no types.
declare module "@novnc/novnc" {
  export default class RFB extends EventTarget {
    constructor(target: HTMLElement, channel: object, options: { shared: boolean });
    background: string;
    scaleViewport: boolean;
    viewOnly: boolean;
    focus(): void;
    sendKey(keysym: number, code: string | null): void;
  }
}
