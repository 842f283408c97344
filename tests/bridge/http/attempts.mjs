export const { PLAIN, SECURE, CLOSED } = process.env;

/** Prints what an action returns or throws. */
export async function attempt(name, action) {
  try {
    console.log(name, JSON.stringify(await action()));
  } catch (error) {
    console.log(name, "threw", describe(error));
  }
}

function describe(error) {
  const fields = [error.constructor.name, error.name, error.code, error.syscall, error.message];
  return fields.join("|") + (error.cause ? ` <- ${describe(error.cause)}` : "");
}

export async function* slowly(...parts) {
  for (const part of parts) {
    await new Promise((resolve) => setTimeout(resolve, 2));
    yield Buffer.from(part);
  }
}

/** Returns a stream's text, which ends only if the first chunk is not held back. */
export async function readHeld(chunks, release) {
  let text = "";
  for await (const chunk of chunks) {
    if (!text) await release();
    text += Buffer.from(chunk);
  }
  return text;
}
