const { PROVIDER_URL, SERVICE_TOKEN } = process.env;

export async function request(path, body) {
  const headers = { Authorization: `Bearer ${SERVICE_TOKEN}`, "Content-Type": "application/json" };
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  return (await fetch(PROVIDER_URL + path, { headers, ...options })).json();
}
