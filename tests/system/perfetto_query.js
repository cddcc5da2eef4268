// Asks Perfetto's trace processor (the WebAssembly build in its web UI) about a trace:
//   node perfetto_query.js ENGINE_FOLDER TRACE SQL
// The SQL must yield one text column, whose rows are printed.
const fs = require('fs');
const [folder, trace, sql] = process.argv.slice(2);

// Just enough of protobuf for the engine's RPC: fields that are varints or bytes.
const varint = n => (n < 128 ? [n] : [(n & 127) | 128, ...varint(n >>> 7)]);
const field = (id, bytes) => Buffer.concat([Buffer.from([...varint(id * 8 + 2), ...varint(bytes.length)]), bytes]);

function fieldsOf(message, id) {
  const found = [];
  let at = 0;
  const readVarint = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = message[at++];
      value += (byte & 127) * scale;
      if (!(byte > 127)) return value;
    }
  };
  while (at < message.length) {
    const tag = readVarint(), value = readVarint();
    if (tag % 8 !== 2) continue;
    if (tag >> 3 === id) found.push(message.subarray(at, at + value));
    at += value;
  }
  return found;
}
const dig = (message, ...ids) => ids.reduce((level, id) => level.flatMap(m => fieldsOf(m, id)), [message]);

// The engine expects to be a web worker.
const replies = [];
const port = {postMessage: data => replies.push(Buffer.from(data))};
const self = {location: {href: ''}};
const importScripts = () => {};
class XMLHttpRequest {
  open() {}
  send() { this.response = fs.readFileSync(folder + '/trace_processor.wasm'); }
}
eval(fs.readFileSync(folder + '/engine_bundle.js', 'utf8'));
self.onmessage({data: port});

const APPEND = 1, FINALIZE = 2, QUERY = 3;
const call = (method, args) => port.onmessage({data: field(1, Buffer.concat([Buffer.from([16, method]), args]))});
setImmediate(() => {
  call(APPEND, field(101, fs.readFileSync(trace)));
  call(FINALIZE, Buffer.alloc(0));
  call(QUERY, field(103, field(1, Buffer.from(sql))));
  const all = Buffer.concat(replies);
  process.stdout.write(dig(all, 1, 203, 3, 5).join('').replaceAll('\0', '\n'));
  const errors = [...dig(all, 1, 5), ...dig(all, 1, 201, 2), ...dig(all, 1, 203, 2)].join('');
  if (errors) {
    console.error(errors);
    process.exitCode = 1;
  }
});
