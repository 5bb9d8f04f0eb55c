// Conveniences only: every page works without them.

// The threshold explorer shows the figures that the server worked out for each position.
for (const slider of document.querySelectorAll("input[data-steps]")) {
  const steps = JSON.parse(slider.dataset.steps);
  const marker = document.querySelector(".explorer .marker circle");
  const places = document.querySelectorAll(".explorer .stops circle");
  slider.addEventListener("input", () => {
    const step = steps[slider.value];
    for (const output of document.querySelectorAll("[data-shows]")) {
      output.textContent = step[output.dataset.shows];
    }
    slider.setAttribute("aria-valuetext", step.threshold);
    for (const axis of ["cx", "cy"]) {
      marker.setAttribute(axis, places[slider.value].getAttribute(axis));
    }
  });
}

// A second click must not record a correction or a signature twice.
for (const form of document.querySelectorAll("form[method=post]")) {
  form.addEventListener("submit", (event) => {
    if (form.dataset.sent) event.preventDefault();
    form.dataset.sent = "yes";
    setTimeout(() => delete form.dataset.sent, 3000);
  });
}
