// Requests to the server, with the token if there is one.

// A failure to tell the user of, as opposed to a fault in the page.
export class Problem extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

const BUSY_TRIES = 120;

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));

// A header holds bytes, so the token goes as UTF-8, whatever was pasted.
const bearer = (token) => `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;

export async function request(path, query = {}, options = {}) {
  const { token = sessionStorage.token, ...init } = options;
  const headers = token ? { Authorization: bearer(token) } : {};
  if (init.body && !(init.body instanceof FormData || init.body instanceof Blob)) {
    headers["Content-Type"] = "application/json";
    init.body = JSON.stringify(init.body);
  }
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const url = `${path}?${new URLSearchParams(given)}`;
  for (let tries = 1; ; tries++) {
    const response = await fetch(url, { ...init, headers }).catch(() => {
      throw new Problem("the server does not answer");
    });
    if (response.ok) return response;
    // A proxy's error is not JSON.
    const { detail } = await response.json().catch(() => ({ detail: `HTTP ${response.status}` }));
    if (response.status !== 429 || tries === BUSY_TRIES) throw new Problem(detail, response.status);
    await sleep(1);
  }
}

export const get = async (path, query, options) => (await request(path, query, options)).json();

export const post = (path, query, body) => get(path, query, { method: "POST", body });

// One page of a list, and how long the whole list is.
export async function getPage(path, query) {
  const response = await request(path, query);
  return { items: await response.json(), total: Number(response.headers.get("X-Total-Count")) };
}

export const imagePath = (id, part, where = "images") =>
  `${where}/${encodeURIComponent(id)}/${part}`;
