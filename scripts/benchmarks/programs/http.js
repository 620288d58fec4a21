// http.js PORT QUIET: answer each request with a little JSON, and keep a copy of QUIET in the heap.
const http = require("http");

globalThis.quiet = Buffer.from(process.argv[3]);
let served = 0;

function answer(request, response) {
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify({ path: request.url, served: ++served }));
}

http.createServer(answer).listen(Number(process.argv[2]), "127.0.0.1", () => console.log("started"));
