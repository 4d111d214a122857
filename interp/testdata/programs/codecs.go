// Packages xml, gob, binary and text/template on a program's fields and methods.
package main

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"encoding/xml"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"text/template"
	"time"
)

type cents int

func (c cents) String() string { return fmt.Sprintf("%d.%02d", c/100, c%100) }

func (c cents) MarshalXMLAttr(name xml.Name) (xml.Attr, error) {
	return xml.Attr{Name: name, Value: fmt.Sprint(int(c))}, nil
}

type line struct {
	Price cents  `xml:"price,attr"`
	Name  string `xml:",chardata"`
}

type Header struct {
	ID int `xml:"id,attr"`
}

type order struct {
	Header
	Lines []line `xml:"lines>line"`
	Note  string `xml:"note,omitempty"`
	token string
}

func (h Header) Code() string { return fmt.Sprintf("#%03d", h.ID) }

func (o order) Total() (sum cents) {
	for _, l := range o.Lines {
		sum += l.Price
	}
	return
}

func (o *order) Line(i int) (line, error) {
	if i >= len(o.Lines) {
		return line{}, errors.New("no such line")
	}
	return o.Lines[i], nil
}

func (o order) Each() iter.Seq[line] { return slices.Values(o.Lines) }

type opaque struct{ text string }

func (o opaque) GobEncode() ([]byte, error) { return []byte(o.text), nil }

func (o *opaque) GobDecode(b []byte) error { o.text = "decoded " + string(b); return nil }

type envelope struct {
	Body   fmt.Stringer
	Sealed opaque
	Orders map[string]order
	Next   *envelope
}

type frame struct {
	Magic [2]byte
	Size  uint16
	_     [2]byte
	Scale float32
	Point struct{ X, Y int8 }
}

func render(text string, data any) {
	funcs := template.FuncMap{"double": func(c cents) cents { return 2 * c }, "join": func(sep string, xs ...string) string { return strings.Join(xs, sep) }}
	var out strings.Builder
	err := template.Must(template.New("t").Funcs(funcs).Parse(text)).Execute(&out, data)
	fmt.Printf("template: %q %v\n", out.String(), err)
}

func main() {
	o := order{Header{7}, []line{{250, "tea & milk"}, {1005, "cake"}}, "", "private"}
	text, err := xml.Marshal(o)
	fmt.Println("xml:", string(text), err)
	var back order
	err = xml.Unmarshal(text, &back)
	fmt.Printf("xml back: %+v %v\n", back, err)
	_, err = xml.Marshal(map[string]line{})
	fmt.Println("xml errors:", err, "|", xml.Unmarshal([]byte(`<order id="x"/>`), &back))

	gob.RegisterName(fmt.Sprint("cents", time.Now().UnixNano()), cents(0)) // a process can have a name only once
	var wire bytes.Buffer
	err = gob.NewEncoder(&wire).Encode(envelope{cents(199), opaque{"wax"}, map[string]order{"a": o}, &envelope{Body: cents(1)}})
	var e envelope
	fmt.Println("gob:", err, gob.NewDecoder(&wire).Decode(&e))
	fmt.Printf("gob back: %T %v %v %+v %v\n", e.Body, e.Body, e.Sealed, e.Orders, e.Next.Body)
	gob.NewEncoder(&wire).Encode(o.Lines[1])
	var subset struct{ Name *string }
	err = gob.NewDecoder(&wire).Decode(&subset)
	fmt.Println("gob subset:", *subset.Name, err)
	type closed struct{ n int }
	fmt.Println("gob error:", gob.NewEncoder(&wire).Encode(closed{1}))

	f := frame{Magic: [2]byte{'G', 'O'}, Size: 513, Scale: 1.5}
	f.Point.X = -2
	packet, err := binary.Append(nil, binary.BigEndian, &f)
	fmt.Printf("binary: % x %d %v\n", packet, binary.Size(f), err)
	var g frame
	err = binary.Read(bytes.NewReader(packet), binary.BigEndian, &g)
	fmt.Println("binary back:", g, g == f, err)
	fmt.Println("binary errors:", binary.Write(&wire, binary.LittleEndian, o), binary.Read(bytes.NewReader(packet[:3]), binary.BigEndian, &g))

	render(`{{.ID}} {{.Code}} {{.Header.Code}} {{.Total}} {{.Total | double | printf "%d"}}`, o)
	render(`{{range $i, $l := .Lines}}{{$i}}={{$l.Name}}@{{.Price}};{{end}}`, o)
	render(`{{range .Each}}{{.Name | join "-" "x"}};{{end}}`, o)
	render(`{{(.Line 1).Name}} {{if gt .Total 1000}}large{{end}} {{with .Note}}{{.}}{{else}}none{{end}}`, &o)
	render(`{{.Line 5}}`, &o)
	render(`{{.Line 0}}`, o)
	render(`{{.token}}`, o)
	render(`{{.Body}} {{.Body.String}} {{.Orders.a.Total}} {{len .Orders}} {{.Next.Next.Body}}`, e)
	render(`{{call .F 3}}`, struct{ F func(int) cents }{func(n int) cents { return cents(n) }})
}
