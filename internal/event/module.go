package event

// A module is known by its path, such as "net.blocks.3.linear1", which nests by dots as the names of tensors
// do. Its types are a second string with a part for each part of the path: "GPT..TransformerBlock.Linear". A part
// is empty if it is no module, as a slice is not, or if its type is unknown. Empty parts at the end may be left out.

import "strings"

// ModuleType returns the type of the module at a path, or "". The types are those of that module, or of any inside it.
func ModuleType(path, types string) string {
	if path == "" {
		return ""
	}
	for range strings.Count(path, ".") {
		_, types, _ = strings.Cut(types, ".")
	}
	name, _, _ := strings.Cut(types, ".")
	return name
}

// ModuleName is what a person reads for a module, as "net.2 Linear". The types are as for ModuleType.
func ModuleName(path, types string) string {
	name := ModuleType(path, types)
	if name == "" || name == path {
		return path
	}
	return path + " " + name
}

// ModuleTypes returns the types of the module of a type at a path, when it is called from another module.
// What the two paths share keeps the types that the caller has for it.
func ModuleTypes(path, typeName, caller, callerTypes string) string {
	if path == "" {
		return ""
	}
	kept, dots := 0, strings.Count(path, ".")
	for dots > 0 {
		var part, callerPart string
		part, path, _ = strings.Cut(path, ".")
		callerPart, caller, _ = strings.Cut(caller, ".")
		if part != callerPart || kept >= len(callerTypes) {
			break
		}
		dot := strings.IndexByte(callerTypes[kept:], '.')
		if dot < 0 {
			return callerTypes + strings.Repeat(".", dots) + typeName
		}
		kept += dot + 1
		dots--
	}
	return callerTypes[:kept] + strings.Repeat(".", dots) + typeName
}
