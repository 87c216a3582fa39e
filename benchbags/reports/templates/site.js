for (const title of document.querySelectorAll("thead th")) {
  title.replaceChildren(Object.assign(document.createElement("button"), {type: "button", textContent: title.textContent}));
  title.addEventListener("click", () => {
    const body = title.closest("table").tBodies[0], numeric = !title.classList.contains("text");
    const order = title.getAttribute("aria-sort"), descending = order ? order === "ascending" : numeric;
    for (const other of title.parentNode.children) other.removeAttribute("aria-sort");
    title.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const getText = row => row.cells[title.cellIndex].dataset.name ?? row.cells[title.cellIndex].textContent;
    const compare = (a, b) => numeric ? parseFloat(a) - parseFloat(b) : a.localeCompare(b);
    // Scores that cannot be compared, and then empty cells, go last in either direction.
    const getTier = row => !getText(row) ? 2 : +(numeric && getText(row).includes("*"));
    body.append(...[...body.rows].sort((a, b) => getTier(a) - getTier(b) || compare(getText(a), getText(b)) * (descending ? -1 : 1)));
  });
}
for (const button of document.querySelectorAll(".copy button")) {
  button.addEventListener("click", async () => {
    const text = button.previousElementSibling;
    // Selecting is the fallback when the Clipboard API is unavailable, as over plain HTTP.
    getSelection().selectAllChildren(text);
    await navigator.clipboard?.writeText(text.textContent);
    button.textContent = navigator.clipboard ? "Copied" : "Selected";
    setTimeout(() => button.textContent = "Copy", 1500);
  });
}
