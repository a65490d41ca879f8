// The page carries plotly.js gzipped, at less than half its size.
async function unpackPlotly() {
  const packed = atob(document.getElementById("plotly").textContent);
  const bytes = new Uint8Array(packed.length).map((_, i) => packed.charCodeAt(i));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
  const script = document.createElement("script");
  script.textContent = await new Response(stream).text();
  document.head.append(script);
}
