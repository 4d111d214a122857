// Package forge makes the types that package reflect cannot: named ones, with
// methods and unexported fields, and interfaces. Compiled code cannot tell them from
// the compiler's, so fmt, encoding/json and errors.As need no help.
//
// It writes the runtime's own records, and is the only package that knows their layouts.
// It measures those that differ between releases of Go, and [Check] compares the rest with
// the running program's. Nothing that it makes is ever freed, since the runtime refers to
// types from memory that the collector does not scan.
package forge

import (
	"cmp"
	"encoding/binary"
	"go/token"
	"math/rand/v2"
	"reflect"
	"slices"
	"unsafe"
)

// A header starts the record of every type. After it come a part that depends on the
// kind, an extra, a function's parameters, and the methods.
type header struct {
	size         uintptr        `std:"Size_"`
	pointerBytes uintptr        `std:"PtrBytes"`
	hash         uint32         `std:"Hash"`
	flags        uint8          `std:"TFlag"`
	align        uint8          `std:"Align_"`
	fieldAlign   uint8          `std:"FieldAlign_"`
	kind         uint8          `std:"Kind_"`
	equal        unsafe.Pointer `std:"Equal"`
	mask         unsafe.Pointer `std:"GCData"`
	text         int32          `std:"Str"`
	pointer      int32          `std:"PtrToThis"`
}

// The bits of header.flags.
const (
	hasExtra  = 1 << 0
	extraStar = 1 << 1
	isNamed   = 1 << 2
	isDirect  = 1 << 5 // an interface holds the value itself, and not its address
)

type extra struct {
	pkg             int32
	methods, public uint16
	offset, _       uint32
}

type methodRecord struct{ name, signature, byWord, byValue int32 }

type fieldRecord struct {
	name *byte
	typ  *header
	_    uintptr // the offset
}

// members is the part of a struct's or an interface's record.
type members[T any] struct {
	pkg  *byte
	list []T
}

const word = unsafe.Sizeof(uintptr(0))

func headerOf(t reflect.Type) *header { return (*header)((*Interface)(unsafe.Pointer(&t)).Data) }

func (h *header) reflected() reflect.Type {
	var x any
	*(**header)(unsafe.Pointer(&x)) = h
	return reflect.TypeOf(x)
}

func (h *header) part() unsafe.Pointer { return unsafe.Add(unsafe.Pointer(h), unsafe.Sizeof(*h)) }

func (h *header) extra() *extra { return (*extra)(unsafe.Add(h.part(), partWords[h.kind]*word)) }

// parameter returns where a named function type has the type of a parameter. The results follow those.
func (h *header) parameter(i int) **header {
	return (**header)(unsafe.Add(unsafe.Pointer(h.extra()), unsafe.Sizeof(extra{})+uintptr(i)*word))
}

func (h *header) methods() []methodRecord {
	if h.flags&hasExtra == 0 || h.extra().methods == 0 {
		return nil
	}
	return unsafe.Slice((*methodRecord)(unsafe.Add(unsafe.Pointer(h.extra()), h.extra().offset)), h.extra().methods)
}

// register keeps p alive, and returns the number by which records refer to it.
//
//go:linkname register reflect.addReflectOff
func register(p unsafe.Pointer) int32

func keep[T any](p *T) *T {
	register(unsafe.Pointer(p))
	return p
}

// encode writes a name as the runtime has them.
func encode(name, tag, pkg string, embedded bool) *byte {
	b := append(binary.AppendUvarint([]byte{0}, uint64(len(name))), name...)
	for bit, set := range []bool{token.IsExported(name), tag != "", pkg != "", embedded} {
		if set {
			b[0] |= 1 << bit
		}
	}
	if tag != "" {
		b = append(binary.AppendUvarint(b, uint64(len(tag))), tag...)
	}
	if pkg != "" {
		b = binary.NativeEndian.AppendUint32(b, uint32(text(pkg)))
	}
	return keep(&b[0])
}

func text(s string) int32 { return register(unsafe.Pointer(encode(s, "", "", false))) }

// A Draft is a type that others can already be built from, though it has yet to be
// defined. That is how a type comes to contain itself.
type Draft struct {
	reflect.Type
	value, pointer *header
}

// Spec is what must be known of a type before its parts.
type Spec struct {
	// Text is what %T prints. Pkg is the path of a named type's package.
	Text, Pkg string
	// Like has the same kind and layout and, if it is a function, as many parameters
	// and results.
	Like reflect.Type
	// Methods is the size of the method set of a pointer to the type.
	Methods int
}

// Declare starts a type.
func Declare(s Spec) Draft {
	d := Draft{value: allocate(s)}
	d.Type = d.value.reflected()
	if s.Methods > 0 {
		d.pointer = allocate(Spec{Text: "*" + s.Text, Like: reflect.TypeFor[*byte](), Methods: s.Methods})
		*(**header)(d.pointer.part()) = d.value
		d.value.pointer = register(unsafe.Pointer(d.pointer))
	}
	return d
}

func allocate(s Spec) *header {
	like, parameters := headerOf(s.Like), uintptr(0)
	if s.Like.Kind() == reflect.Func {
		parameters = uintptr(s.Like.NumIn() + s.Like.NumOut())
	}
	offset := unsafe.Sizeof(extra{}) + parameters*word
	size := unsafe.Sizeof(*like) + partWords[like.kind]*word + offset + uintptr(s.Methods)*unsafe.Sizeof(methodRecord{})
	// The collector does not look inside, so whatever this refers to is kept apart.
	h := keep((*header)(unsafe.Pointer(&make([]uintptr, size/word+1)[0])))
	*h = *keep(like)
	h.hash, h.text, h.pointer = rand.Uint32(), text(s.Text), 0
	h.flags = h.flags&^(extraStar|isNamed) | hasExtra
	if s.Pkg != "" {
		h.flags |= isNamed
	}
	*h.extra() = extra{pkg: text(s.Pkg), offset: uint32(offset)}
	h.copyPart(s.Like)
	return h
}

func (h *header) copyPart(from reflect.Type) {
	n := partWords[h.kind]
	copy(unsafe.Slice((*uintptr)(h.part()), n), unsafe.Slice((*uintptr)(keep(headerOf(from)).part()), n))
	if from.Kind() == reflect.Func {
		for i, t := range slices.AppendSeq(slices.Collect(from.Ins()), from.Outs()) {
			*h.parameter(i) = headerOf(t)
		}
	}
}

// Define gives a draft its underlying type.
func (d Draft) Define(underlying reflect.Type) { d.value.copyPart(underlying) }

// DefineStruct gives a draft its fields, whose offsets are those of Spec.Like.
func (d Draft) DefineStruct(fields []reflect.StructField) {
	part := (*members[fieldRecord])(d.value.part())
	defined := keep(&members[fieldRecord]{list: slices.Clone(part.list)})
	for i, f := range fields {
		defined.list[i].name, defined.list[i].typ = encode(f.Name, string(f.Tag), "", f.Anonymous), headerOf(f.Type)
		if f.PkgPath != "" {
			defined.pkg = encode(f.PkgPath, "", "", false)
		}
	}
	*part = *defined
}

// Method is a method of a type or of an interface.
type Method struct {
	// Pkg is the path of the package of an unexported one.
	Name, Pkg string
	// Type has no receiver.
	Type reflect.Type
	// OnPointer and OnValue take a receiver first. OnValue is nil for a method that only
	// the pointer has.
	OnPointer, OnValue Code
}

func (m Method) record() methodRecord {
	return methodRecord{name: register(unsafe.Pointer(encode(m.Name, "", m.Pkg, false))), signature: register(unsafe.Pointer(headerOf(m.Type)))}
}

// sorted returns methods in the order in which the runtime searches them.
func sorted(methods []Method) []Method {
	private := func(m Method) int { return min(len(m.Pkg), 1) }
	return slices.SortedFunc(slices.Values(methods), func(a, b Method) int {
		return cmp.Or(private(a)-private(b), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pkg, b.Pkg))
	})
}

// DefineInterface gives a draft the methods that it asks for.
func (d Draft) DefineInterface(methods []Method) {
	defined := keep(new(members[[2]int32]))
	for _, m := range sorted(methods) {
		r := m.record()
		defined.list = append(defined.list, [2]int32{r.name, r.signature})
	}
	*(*members[[2]int32])(d.value.part()) = *defined
}

// SetMethods gives a draft, and the pointer to it, their methods. The runtime remembers
// what a type does not implement, so none can be added once it is in use.
func (d Draft) SetMethods(methods []Method) {
	for _, m := range sorted(methods) {
		d.pointer.add(m, m.OnPointer, m.OnPointer)
		if m.OnValue != nil && d.value.flags&isDirect != 0 {
			d.value.add(m, m.OnValue, m.OnValue)
		} else if m.OnValue != nil {
			d.value.add(m, m.OnPointer, m.OnValue)
		}
	}
}

func (h *header) add(m Method, byWord, byValue Code) {
	r := m.record()
	r.byWord, r.byValue = register(unsafe.Pointer(byWord)), register(unsafe.Pointer(byValue))
	h.extra().methods++
	if m.Pkg == "" {
		h.extra().public++
	}
	h.methods()[h.extra().methods-1] = r
}
