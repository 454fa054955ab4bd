// The transcript on the page, one paragraph a turn. Text only ever enters the page through text nodes.

const ANNOUNCED_LINES = 20;
const LONGEST_UNANNOUNCED = 60; // characters; a screen reader stutters if it is given one word at a time

export class Transcript {
  #lines = new Map();
  #following = true;
  #returning = false; // to the latest line, against any scroll that is still under way
  #top = 0;
  #scroller; #list; #announcer; #latest; #limit;

  /** Keeps the last `limit` lines. */
  constructor(limit = Infinity, page = document) {
    const { ResizeObserver } = page.defaultView;
    const parts = ["scroller", "lines", "announcer", "latest"].map((id) => page.getElementById(id));
    [this.#scroller, this.#list, this.#announcer, this.#latest] = parts;
    this.#limit = limit;
    const readerScrolls = page.documentElement.dataset.role !== "overlay";
    this.#scroller.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
      const rose = scrollTop < this.#top;
      this.#top = scrollTop;
      if (scrollHeight - scrollTop - clientHeight < 8) this.#follow(true);
      else if (rose && this.#returning) this.#jump();
      else if (rose && readerScrolls) this.#follow(false);
    });
    // A key's smooth scroll or a fling outlives a jump. Only something new from the reader leaves the latest line again.
    for (const gesture of ["keydown", "pointerdown", "wheel"]) {
      page.addEventListener(gesture, () => (this.#returning = false), { capture: true, passive: true });
    }
    this.#latest.addEventListener("click", () => this.refit());
    new ResizeObserver(() => this.refit()).observe(this.#scroller);
    new ResizeObserver(() => {
      // Never shrink: tentative words that wrap and then vanish would make the text above bounce.
      this.#list.style.minHeight = getComputedStyle(this.#list).height;
      if (this.#following) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    }).observe(this.#list);
  }

  #follow(following) {
    this.#following = following;
    this.#latest.hidden = following;
  }

  #jump() {
    this.#scroller.scrollTo({ top: this.#scroller.scrollHeight, behavior: "instant" });
    this.#top = this.#scroller.scrollTop;
  }

  /** Goes to the latest line, after a change of size. */
  refit() {
    this.#list.style.minHeight = "";
    this.#returning ||= !this.#following;
    this.#jump();
    this.#follow(true);
  }

  /** Adds or replaces a line. Lines stand in the order of their ids, and one that has no text is not shown. */
  show({ id, text, tentative = "", done = false, start, words }, { announce = true } = {}) {
    if (!text && !tentative && (done || !this.#lines.has(id))) return this.#remove(id);
    const line = this.#lines.get(id) ?? this.#add(id);
    // Appending leaves a reader's selection alone.
    if (text.startsWith(line.settled.data)) line.settled.appendData(text.slice(line.settled.length));
    else line.settled.data = text;
    line.tentative.textContent = tentative;
    line.words = words;
    line.paragraph.classList.toggle("final", done);
    if (start !== undefined) line.paragraph.dataset.time ??= clock(start);
    if (announce) this.#announce(line, text, done);
    else line.announced = text ? text.split(" ").length : 0;
  }

  #add(id) {
    const [paragraph, box, tentative] = ["p", "span", "span"].map((tag) => document.createElement(tag));
    const line = { paragraph, settled: new Text(), tentative, announced: 0 };
    box.className = "line";
    tentative.className = "tentative";
    tentative.ariaHidden = "true";
    box.append(line.settled, tentative);
    paragraph.append(box);
    const later = [...this.#lines].filter(([other]) => other > id);
    this.#list.insertBefore(paragraph, later[0]?.[1].paragraph ?? null);
    this.#lines = later.length ? new Map([...this.#lines, [id, line]].sort(([a], [b]) => a - b)) : this.#lines.set(id, line);
    if (this.#lines.size > this.#limit) this.#remove(this.#lines.keys().next().value);
    return line;
  }

  #remove(id) {
    this.#lines.get(id)?.paragraph.remove();
    this.#lines.delete(id);
  }

  #announce(line, text, done) {
    const fresh = text.split(" ").slice(line.announced);
    const phrase = fresh.join(" ");
    if (!phrase || !(done || /[.,;:?!]$/.test(phrase) || phrase.length > LONGEST_UNANNOUNCED)) return;
    line.announced += fresh.length;
    this.#announcer.appendChild(document.createElement("p")).textContent = phrase;
    if (this.#announcer.childElementCount > ANNOUNCED_LINES) this.#announcer.firstChild.remove();
  }

  clear() {
    this.#lines.clear();
    this.#list.replaceChildren();
    this.#announcer.replaceChildren();
    this.refit();
  }

  /** The settled words. */
  get text() {
    return [...this.#lines.values()].map(({ settled }) => settled.data && `${settled.data}\n`).join("");
  }

  /** Each line's timed words. */
  get turns() {
    return [...this.#lines.values()].map(({ words }) => words);
  }
}

function clock(seconds) {
  return new Date(seconds * 1000).toISOString().slice(11, 19).replace(/^0(0:0?)?/, "");
}
