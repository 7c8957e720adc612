package report

import (
	"embed"
	"html/template"
	"io"
	"sync"

	"twice/internal/base/wording"
)

// Section is a part of a page. Title may be empty. Body is trusted, so its
// maker escapes users' text.
type Section struct {
	Title string
	Body  template.HTML
}

//go:embed page.html page.css page.js
var assets embed.FS

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.ParseFS(assets, "page.html"))
})

// Page writes one self-contained page. Its style gives sections the colours
// --bg, --fg, --muted, --line, --accent, --good, --bad and --warn, and its
// script gives the figures of package chart their tooltips and saving.
func Page(w io.Writer, title string, sections ...Section) error {
	style, err := assets.ReadFile("page.css")
	if err != nil {
		return err
	}
	script, err := assets.ReadFile("page.js")
	if err != nil {
		return err
	}
	return templates().ExecuteTemplate(w, "page", struct {
		Title    string
		Style    template.CSS
		Script   template.JS
		Sections []Section
	}{wording.Printable(title), template.CSS(style), template.JS(script), sections})
}
