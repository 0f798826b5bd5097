// Has React and Solid stream the same page, whose paragraphs are each late by a different time.
import { createWriteStream, mkdirSync, readFileSync } from "node:fs";
import * as React from "react";
import { renderToPipeableStream } from "react-dom/server";
import * as Solid from "solid-js";
import { escape, generateHydrationScript, renderToStream, ssr } from "solid-js/web";

const [opening, ...paragraphs] = JSON.parse(readFileSync("paragraphs.json", "utf8"));
const lateness = (place) => 200 + ((place * 37) % 100);
const late = (text, place) => new Promise((done) => setTimeout(done, lateness(place), text));

function file(name) {
  mkdirSync(`built/${name}`, { recursive: true });
  return createWriteStream(`built/${name}/index.html`);
}

function react() {
  const h = React.createElement;
  const Late = ({ text, children }) => [h("p", { key: 0 }, React.use(text)), children];
  // Every third holds the next two: one in a boundary of its own, and one in none.
  const part = (place) => {
    const inner = (at) => h(Late, { key: at, text: late(paragraphs[at], at) });
    const nested = h(React.Suspense, { key: "n", fallback: h("i", null, "Soon") }, inner(place + 1));
    const outer = h(Late, { text: late(paragraphs[place], place) }, nested, inner(place + 2));
    return h(React.Suspense, { key: place, fallback: h("p", null, "Loading...") }, outer);
  };
  const parts = paragraphs.flatMap((_, place) => (place % 3 ? [] : [part(place)]));
  const main = h("main", null, h("p", null, opening), parts);
  const page = h("html", null, h("head", null, h("meta", { charSet: "utf-8" })), h("body", null, main));
  const stream = renderToPipeableStream(page, { onShellReady: () => stream.pipe(file("react")) });
}

function solid() {
  const Late = ({ text, place }) => {
    const [arrived] = Solid.createResource(() => late(text, place));
    return ssr(["<p>", "</p>"], escape(arrived()));
  };
  const part = (text, place) =>
    Solid.createComponent(Solid.Suspense, {
      fallback: ssr(["<span class=spinner></span>"]),
      get children() {
        return Solid.createComponent(Late, { text, place });
      },
    });
  const head = `<!doctype html><meta charset=utf-8>${generateHydrationScript()}`;
  const page = () => ssr([`${head}<main><p>`, "</p>", "</main>"], escape(opening), paragraphs.map(part));
  renderToStream(page).pipe(file("solid"));
}

react();
solid();
