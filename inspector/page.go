package inspector

import (
	"crypto/rand"
	"embed"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"text/template"
)

//go:embed page/*.html page/*.css page/*.js
var embedded embed.FS

var page, _ = fs.Sub(embedded, "page")

// A shell is what index.html is filled with. None of it is a user's text.
type shell struct {
	Policy, Nonce string
	Styles        []string
	// ImportMap and Answers are JSON, in which Go escapes "<".
	ImportMap, Answers string
}

// write fills in the page. Function place gives a file's name in an import, and its address.
func (s shell) write(w io.Writer, place func(name, mediaType string) (specifier, address string)) error {
	modules, _ := fs.Glob(page, "*.js")
	imports := map[string]string{}
	for _, name := range modules {
		specifier, address := place(name, "text/javascript")
		imports[specifier] = address
		if name == "main.js" {
			imports["main"] = address
		}
	}
	importMap, _ := json.Marshal(map[string]any{"imports": imports})
	s.ImportMap, s.Nonce = string(importMap), rand.Text()
	// The views' own sheets come after the two that they build on.
	sheets, _ := fs.Glob(page, "*.css")
	base := []string{"style.css", "views.css"}
	for _, name := range append(base, slices.DeleteFunc(sheets, func(name string) bool { return slices.Contains(base, name) })...) {
		_, address := place(name, "text/css")
		s.Styles = append(s.Styles, address)
	}
	s.Policy += " 'nonce-" + s.Nonce + "'; img-src data:; base-uri 'none'; form-action 'none'"
	return template.Must(template.ParseFS(page, "index.html")).Execute(w, s)
}

// index serves the page. Its import map adds the token to each module's address.
func (s *Server) index(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_ = shell{Policy: "default-src 'self'; script-src 'self'"}.write(w, func(name, _ string) (string, string) {
		return "./" + name, "./" + name + "?token=" + s.token
	})
}
