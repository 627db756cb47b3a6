// Asks who the user is.

import { explain, logIn } from "./api";
import { h } from "./dom";

export function loginForm(): HTMLElement {
  const user = h("input", {
    name: "user",
    autocomplete: "username",
    autocapitalize: "off",
    required: true,
  });
  const password = h("input", {
    name: "password",
    type: "password",
    autocomplete: "current-password",
    required: true,
  });
  const submit = h("button", { class: "primary" }, "Log in");
  const trouble = h("p", { class: "trouble", role: "alert" });
  const form = h(
    "form",
    { class: "login" },
    h("h1", {}, h("img", { src: "icon.svg", alt: "" }), "Tabletide"),
    h("label", {}, "User", user),
    h("label", {}, "Password", password),
    submit,
    trouble,
    h(
      "p",
      { class: "muted" },
      "No login? Whoever runs this server can make one with ",
      h("code", {}, "tabletide user add"),
      ".",
    ),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit.disabled = true;
    logIn(user.value, password.value).then(
      () => location.reload(),
      (error: unknown) => {
        [trouble.textContent, submit.disabled] = [explain(error), false];
        password.select();
      },
    );
  });
  return form;
}
