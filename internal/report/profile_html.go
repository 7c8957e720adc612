package report

import (
	"html/template"

	"twice/internal/base/wording"
	"twice/internal/report/flame"
	"twice/internal/summary"
)

const perPacket = "ns a packet"

// profileSections returns what probing found, or nothing where there was none.
func profileSections(s *summary.Summary) ([]Section, error) {
	var b pageBuilder
	views := profileViews(s)
	b.add("Profiles", b.table(profileTotals(views), false))
	if list := profileRemarks(s); len(list.Items) > 0 {
		b.add(list.Title, b.render("remarks", list))
	}
	drops := dropTable(s)
	b.add(drops.Title, b.table(drops, false))
	for _, v := range views {
		if v.base == nil {
			continue
		}
		changes := v.changeTable(20)
		changes.Title = "What got slower, in ns a packet"
		var difference template.HTML
		if len(changes.Rows) > 0 {
			difference = FlameGraph(flame.Graph{Title: v.title(), Unit: perPacket, Stacks: v.c.Profile.Stacks, Before: v.base.Profile.Stacks})
		}
		b.add("Why: "+v.title(), b.table(changes, true), difference, b.pathAndTime(v))
	}
	for _, v := range views {
		p := v.c.Profile
		parts := []template.HTML{
			FlameGraph(flame.Graph{Title: name(v.c.Name), Unit: perPacket, Stacks: p.Stacks}),
			b.table(functionTable(v.c, 15), false),
			b.table(lineTable(v.c, 15), true),
		}
		if v.lone {
			parts = append(parts, b.pathAndTime(v))
		}
		for i, t := range counterTables(v.c, 10) {
			counter := p.Counters[i]
			parts = append(parts, b.table(t, true),
				FlameGraph(flame.Graph{Title: t.Title, Unit: wording.Printable(counter.Event) + " for 1,000 packets", Stacks: counter.Stacks.Scaled(1000)}))
		}
		b.add("Where the time went: "+name(v.c.Name), parts...)
	}
	return b.sections, b.err
}

func (b *pageBuilder) pathAndTime(v profileView) template.HTML {
	path, times := v.pathTable(true), v.timeTable()
	path.Title, times.Title = "The packet's path, in ns a packet", "Time in the device"
	return `<style>.` + classFunction + ` { white-space: nowrap; }</style>` + b.table(path, true) + b.table(times, true)
}

// FlameGraph draws a graph for a Section. One without stacks is left out.
func FlameGraph(g flame.Graph) template.HTML {
	if len(g.Stacks) == 0 {
		return ""
	}
	return template.HTML(`<figure style="margin:1.25rem 0">` + string(g.SVG()) + "</figure>\n")
}
