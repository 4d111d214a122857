package inspector

import "github.com/gotpu/gotpu/profiler/document"

// Link says how to reach a running inspector. Its JSON names are offered to users.
type Link struct {
	URL string `json:"url"`
	// SSH is, under SSH, the command that brings URL to the user's own machine.
	SSH string `json:"ssh,omitempty"`
}

// Link returns the server's.
func (s *Server) Link() Link { return Link{URL: s.URL, SSH: s.Forward} }

// Directions tells the user how to open the page.
func (s *Server) Directions() string { return s.Link().Document().Text(0) }

// Document gives the address, and the command that it may need.
func (l Link) Document() *document.Document {
	d := new(document.Document)
	d.Link("The inspector is at ", l.URL)
	if l.SSH != "" {
		d.Command("On your own machine, first run: ", l.SSH)
	}
	return d
}
