// One page, three roles. A link's token sits after the #, which browsers keep out of requests and so out of logs.

import { follow } from "./audience.js";
import { root } from "./page.js";
import { present } from "./presenter.js";

const link = new URLSearchParams(location.hash.slice(1));
root.dataset.role = link.has("overlay") ? "overlay" : link.has("watch") ? "audience" : "presenter";
addEventListener("hashchange", () => location.reload());
if (root.dataset.role === "presenter") present();
else follow(link);
