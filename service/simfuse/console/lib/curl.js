// A request as a line for a POSIX shell.

export function curl({ method, url, headers, json, file }) {
  const options = [
    `curl${method === "GET" ? "" : ` -X ${method}`} ${quoted(url)}`,
    '-H "Authorization: Bearer $SIMFUSE_KEY"',
    ...Object.entries(headers).map(([name, value]) => `-H ${quoted(`${name}: ${value}`)}`),
  ];
  if (json) options.push(`-d ${quoted(JSON.stringify(json))}`);
  if (file) options.push(`--data-binary ${quoted(`@./${file.name}`)}`);
  return options.join(" \\\n  ");
}

function quoted(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}
