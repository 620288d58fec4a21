// The JIT, the collector, the thread pool and a child at work around one watched megabyte.
const { execFileSync } = require("child_process");
const crypto = require("crypto");
const fs = require("fs");
const os = require("os");
const zlib = require("zlib");

function churn(seed) {
  let sum = 0;
  for (let i = 0; i < 20000; i++) sum = (sum * 31 + [{ i }, `${i ^ seed}`][1].length) | 0;
  return sum;
}

// gdb sets its points in this call, whose argument tells it where the block is.
const block = Buffer.alloc(1 << 20);
const zero = fs.openSync("/dev/zero", "r");
os.getPriority();
fs.readSync(zero, block, 0, block.length, 12345);

const sums = [1, 2, 3, 4, 5].map(churn);
block[0] = 1;
block[block.length - 1] = 2;
const child = execFileSync("echo", ["child"]);
fs.read(fs.openSync(__filename, "r"), block, 500000, 64, 0, () => {
  zlib.deflate(JSON.stringify(sums), (_, packed) => {
    os.loadavg(); // one of the breakpoints
    const hash = crypto.createHash("sha256").update(packed).update(child).update(block);
    console.log("RESULT", hash.digest("hex"));
  });
});
