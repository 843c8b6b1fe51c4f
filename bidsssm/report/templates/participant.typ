#let report = json(bytes(sys.inputs.report))
#let named = report.facts.filter(((name, _)) => name in ("Name", "Patient ID")).map(array.last)
#let grey = luma(90)

#set document(title: "Brain pattern analysis", date: none)
#set text(font: "DejaVu Sans", size: 8pt, lang: "en")
#set page(paper: "a4", margin: (x: 16mm, top: 14mm, bottom: 18mm), footer: context {
  set text(size: 6.5pt, fill: grey)
  (..named, report.person, report.made).join(" · ")
  h(1fr)
  [Page #counter(page).display("1 of 1", both: true)]
  linebreak()
  strong[For research use only: this is not a diagnosis.]
})
#set par(spacing: 0.9em, leading: 0.55em)
#show heading: set block(above: 1.1em, below: 0.6em)
#show heading: set text(size: 1.05em)

#let prose(sentence) = sentence.replace(regex("`(\\w+)`"), found => found.captures.first())
#let caption(item) = text(size: 0.85em, fill: grey)[*#item.title.* #item.caption]

#let shown-table(item) = block(breakable: item.rows.len() > 24, {
  set text(size: 0.9em)
  table(
    columns: item.header.len(),
    inset: (x: 0.6em, y: 0.3em),
    stroke: (_, y) => (bottom: if y == 0 { 0.6pt } else { 0.2pt + luma(200) }),
    align: (x, _) => if item.numeric.at(x) { right } else { left },
    table.header(..item.header.map(strong)),
    ..item.rows.flatten(),
  )
  v(-0.4em)
  caption(item)
  if item.more > 0 { text(size: 0.85em)[ #item.more more rows are not shown.] }
})

#let shown-figure(item, highest) = block(breakable: false, layout(room => {
  let wide = room.width * calc.min(1, item.inches / 9)
  let high = measure(image(item.uri, width: wide)).height
  align(center, image(item.uri, width: wide * calc.min(1, highest / high), alt: item.title))
  v(-0.4em)
  caption(item)
}))

// Words are never left out. What else does not fit on two sheets is left to the HTML page.
#let body(size, highest, dropped) = {
  set text(size: size)
  text(size: 1.7em, weight: "bold", report.person)
  h(1fr)
  text(fill: grey)[Brain pattern analysis, for research use]
  parbreak()
  report.facts.map(((name, value)) => [#box(strong(name)) #value]).join(h(1.4em))
  [= Impression]
  block(fill: luma(243), inset: 0.8em, width: 100%, {
    for (number, sentence) in report.impression.enumerate() {
      par(text(size: 1.1em, weight: if number == 0 { "bold" } else { "regular" }, prose(sentence)))
    }
  })
  for warning in report.warnings {
    block(stroke: (left: 2pt + rgb("b45309")), inset: (left: 0.7em, y: 0.2em), prose(warning))
  }
  let left-out = report.elsewhere
  for section in report.sections {
    let is-kept(item) = item.kind == "text" or not (item.title in dropped or item.kind in dropped)
    left-out += section.items.filter(item => not is-kept(item)).map(item => item.title)
    let items = section.items.filter(is-kept)
    if items.len() > 0 { heading(section.title) }
    for item in items {
      if item.kind == "text" { par(prose(item.text)) }
      if item.kind == "table" { shown-table(item) }
      if item.kind == "figure" { shown-figure(item, highest) }
    }
  }
  if left-out.len() > 0 {
    par(text(fill: grey)[The HTML page also has: #lower(left-out.join(", ")).])
  }
}

#layout(room => {
  let layouts = (
    (8pt, 70mm, ()),
    (7.5pt, 55mm, ()),
    (7.5pt, 55mm, ("Regions",)),
    (7pt, 50mm, ("Regions", "Slices")),
    (6.5pt, 45mm, ("Regions", "figure")),
    (6pt, 45mm, ("table", "figure")),
  )
  // A picture or a table that moves to the second sheet leaves a gap as high as itself.
  let fits(each) = {
    let gap = if each.last() == () { 100mm } else { each.at(1) + 15mm }
    measure(body(..each), width: room.width).height + gap < 2 * room.height
  }
  let chosen = layouts.find(fits)
  body(..if chosen == none { layouts.last() } else { chosen })
})
