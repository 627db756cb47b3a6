// Makes and updates elements. Strings only ever become text, never markup.

export type Child = Node | string | null | false | undefined;
type Attributes = Record<string, string | number | boolean | undefined>;

function fill<E extends Element>(element: E, attributes: Attributes, children: Child[]): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  element.append(...present(children));
  return element;
}

function present(children: Child[]): (Node | string)[] {
  return children.filter((child) => child !== null && child !== false && child !== undefined);
}

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag: string, attributes: Attributes, ...children: Child[]): SVGElement {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(
  label: string,
  onClick: () => void,
  attributes: Attributes = {},
): HTMLButtonElement {
  const made = h("button", { type: "button", ...attributes }, label);
  made.addEventListener("click", onClick);
  return made;
}

/** Gives `parent` these children, which have no listeners. Focus and selected text stay. */
export function patch(parent: Element, ...children: Child[]): void {
  const wanted = present(children).map((child) =>
    typeof child === "string" ? new Text(child) : child,
  );
  wanted.forEach((child, nth) => {
    const old = parent.childNodes[nth];
    if (old === undefined) {
      parent.append(child);
    } else if (
      old instanceof Element &&
      child instanceof Element &&
      old.tagName === child.tagName
    ) {
      patchAttributes(old, child);
      patch(old, ...child.childNodes);
    } else if (!old.isEqualNode(child)) {
      old.replaceWith(child);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

function patchAttributes(old: Element, wanted: Element): void {
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}
