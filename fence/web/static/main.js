// Signs in, starts each view, and shows the one that the address names.

import { post, signIn } from "./api.js";
import { startAsks } from "./asks.js";
import { startChat } from "./chat.js";
import { byId, fill } from "./dom.js";
import { startDriving } from "./driving.js";
import { startEvidence } from "./evidence.js";
import { startGovernors } from "./governors.js";
import { startGuide } from "./guide.js";
import { startHandover } from "./handover.js";
import { drawKeys, startKeys } from "./keys.js";
import { keepKnown, known, onChange } from "./known.js";
import { hideLedger, showLedger, startLedger } from "./ledger.js";
import { connect } from "./live.js";
import { drawLoans, startLoans } from "./loans.js";
import { routeTasks, startTasks } from "./tasks.js";
import { startTheme } from "./theme.js";
import { startTrials } from "./trials.js";
import { startYard } from "./yard.js";

const RETRY_MS = 1000;
let connection = "open";

const fragment = () => new URLSearchParams(location.hash.slice(1));

function route() {
  const asked = fragment();
  const links = [...byId("views").children];
  const current = links.find((link) => asked.has(link.hash.slice(1))) ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === current ? "page" : null;
    byId(link.hash.slice(1)).hidden = link !== current;
  }
  if (byId("ledger").hidden) hideLedger();
  else showLedger(asked.get("loan"), asked.get("task"));
  drawLoans();
  drawKeys();
  routeTasks();
}

function showHealth() {
  const restarting = known.down.length > 0 && `Waiting for the ${known.down.join(" and the ")}…`;
  fill(byId("health"), connection === "away" ? "Reconnecting…" : connection === "open" && restarting);
}

function showSignedIn(signedIn) {
  byId("app").hidden = byId("views").hidden = !signedIn;
  byId("signed-out").hidden = signedIn;
}

/** Null if this browser is not signed in. */
async function fetchCatalog() {
  for (;;) {
    try {
      return await post("catalog");
    } catch (error) {
      if (error.status === 401) return null;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

startTheme();
const link = fragment();
if (link.has("ticket")) {
  history.replaceState(null, "", "/");
  await signIn(link.get("ticket")).catch((error) => fill(byId("signed-out-why"), error.message));
}
const catalog = await fetchCatalog();
addEventListener("hashchange", () => (fragment().has("ticket") ? location.reload() : catalog && route()));
showSignedIn(catalog !== null);
if (catalog) {
  startYard();
  startDriving();
  startHandover();
  startChat();
  startGovernors(catalog);
  startTrials();
  startLoans();
  startKeys();
  startTasks();
  startAsks();
  startLedger();
  startEvidence();
  startGuide(catalog, link.has("play"));
  onChange(showHealth);
  keepKnown();
  route();
  connect((state) => {
    connection = state;
    showHealth();
    showSignedIn(state !== "signed out");
  });
}
