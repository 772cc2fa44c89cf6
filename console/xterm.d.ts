// What the console uses of xterm.js. Debian 12 has version 3, and later releases version 5.
declare module "xterm" {
  export class Terminal {
    constructor(options: Record<string, unknown>);
    readonly cols: number;
    readonly rows: number;
    /** Version 3. */
    on?(event: "data", handler: (data: string) => void): void;
    /** Version 5. */
    onData?(handler: (data: string) => void): void;
    attachCustomKeyEventHandler(handler: (event: KeyboardEvent) => boolean): void;
    open(parent: HTMLElement): void;
    resize(cols: number, rows: number): void;
    write(text: string): void;
    focus(): void;
    dispose(): void;
  }
}
