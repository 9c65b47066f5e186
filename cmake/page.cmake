# Builds the chat page's files into the program, with Prism for highlighting code where the system has it.

# Debian has it as node-prismjs. Elsewhere, the environment variable may name a copy of that npm package.
set(prism_folder /usr/share/nodejs/prismjs)
if(DEFINED ENV{TROIKA_PRISM})
  set(prism_folder $ENV{TROIKA_PRISM})
endif()
set(TROIKA_PRISM ${prism_folder} CACHE PATH "Prism's package")
# Each language comes after those that it extends.
set(prism_parts core markup css clike javascript typescript jsx c cpp csharp java kotlin swift go rust python ruby
    markup-templating php lua bash powershell sql json yaml toml ini diff docker makefile cmake r)

set(prism ${PROJECT_BINARY_DIR}/generated/prism.js)
file(WRITE ${prism}.new "")
if(EXISTS ${TROIKA_PRISM}/components/prism-core.min.js)
  foreach(part ${prism_parts})
    file(READ ${TROIKA_PRISM}/components/prism-${part}.min.js script)
    file(APPEND ${prism}.new "${script}\n;")
  endforeach()
else()
  message(NOTICE "Building without Prism: the chat page will show code without colours")
endif()
file(COPY_FILE ${prism}.new ${prism} ONLY_IF_DIFFERENT)

troika_embed_table(troika_core page_files NAME ${PROJECT_SOURCE_DIR}/src/server/page/assets/* ${prism})
